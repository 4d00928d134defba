"""How images become network inputs. It is saved with the export."""

from base64 import b64decode, b64encode
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uqstudy.config.options import Options
from uqstudy.data.images.decoding import Pixels, as_image, opened, pixels_of
from uqstudy.data.rows import EncodedRows
from uqstudy.errors import UserError

COLUMN = "image"


class ImageSchema(Options):
    kind: Literal["images"] = "images"
    classes: list[str]
    size: int
    channels: int

    @property
    def target(self) -> str:
        return "class"

    @property
    def names(self) -> list[str]:
        return [COLUMN]

    @property
    def category_sizes(self) -> list[int]:
        return []

    @property
    def target_range(self) -> None:
        return None

    @property
    def roles(self) -> dict[str, str]:
        """An image has no columns."""
        return {}

    def status(self, x: Pixels) -> NDArray[np.int8]:
        return np.zeros((len(x), 0), np.int8)

    def blank(self, rows: int) -> Pixels:
        return np.zeros((rows, self.channels, self.size, self.size), np.uint8)

    def read_frame(self, frame: Any, group: str | None = None) -> EncodedRows:
        """Decodes the frame's `image` column."""
        if COLUMN not in frame:
            raise UserError(f"The data frame needs a column '{COLUMN}'.")
        x = self.blank(len(frame))
        for row, value in enumerate(frame[COLUMN]):
            try:
                x[row] = self._pixels(value)
            except ValueError as fault:
                raise UserError(
                    f"The data frame, row {row + 1}: {fault}. Give each image as a PIL image, a "
                    "pathlib.Path, or its file's bytes, plain or in base64."
                ) from None
        return EncodedRows({}, x, self.status(x))

    def example(self) -> dict[str, str]:
        return {COLUMN: as_base64(self.blank(1)[0])}

    def _pixels(self, value: Any) -> Pixels:
        if isinstance(value, Image.Image):
            return pixels_of(value, self.size, self.channels)
        # Text is never a path: it may come over HTTP, from someone who must not read our files.
        content = b64decode(value) if isinstance(value, str) else value
        if not isinstance(content, bytes | bytearray | Path):
            raise UserError("not an image")
        with opened(content if isinstance(content, Path) else BytesIO(content)) as image:
            return pixels_of(image, self.size, self.channels)


def as_base64(pixels: Pixels) -> str:
    """Encodes pixels (channels, height, width) as a PNG file in base64."""
    file = BytesIO()
    as_image(pixels).save(file, "PNG")
    return b64encode(file.getvalue()).decode()
