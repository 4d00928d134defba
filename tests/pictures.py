"""Made-up images of stripes, whose direction is their class."""

import numpy as np
from PIL import Image

CLASSES = ["across", "down", "slanted"]


def stripes(rows, size=12, seed=0):
    """Bytes (rows, 1, size, size), and labels."""
    random, (down, across) = np.random.default_rng(seed), np.indices((size, size))
    y = np.arange(rows) % 3
    waves = np.sin(np.stack([down, across, down + across])[y] + 7 * random.random((rows, 1, 1)))
    return (128 + 70 * waves + random.normal(0, 20, waves.shape)).clip(0, 255).astype("u1")[
        :, None
    ], y


def save_stripes(folder, rows, seed=0, classes=CLASSES):
    for row, (pixels, label) in enumerate(zip(*stripes(rows, seed=seed), strict=True)):
        if CLASSES[label] in classes:
            (folder / CLASSES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[0]).save(folder / CLASSES[label] / f"{row}.png")
    return folder
