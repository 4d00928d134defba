import hashlib
import io
import shutil
import tarfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
import torch
from pictures import save_stripes, stripes
from PIL import Image
from scipy import ndimage

from uqstudy import UserError
from uqstudy.data.images import cifar, decoding
from uqstudy.data.images.corruptions import blur, rotate
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings

PIXELS = stripes(3)[0][1, 0]
GREY = Image.fromarray(PIXELS)
TURNED = Image.Exif()
TURNED[0x0112] = 6  # to be shown a quarter turn clockwise


def prepared(path, **more):
    return prepare(
        DataSettings(source="images", path=str(path), image_size=12, channels=1, **more), 0
    )


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("colour.BMP", GREY.convert("RGB"), {}),
        ("palette.gif", GREY.convert("P"), {}),
        ("deep.png", Image.fromarray(PIXELS.astype("u2") * 257), {}),
        ("deep.TIFF", Image.fromarray(PIXELS.astype("u2") * 257), {}),
        (
            "ink.png",
            Image.merge("LA", [Image.new("L", (12, 12)), Image.fromarray(255 - PIXELS)]),
            {},
        ),
        ("turned.JPG", GREY.rotate(90), {"exif": TURNED, "quality": 100}),
        ("print.jpeg", GREY.convert("CMYK"), {"quality": 100}),
        ("web.webp", GREY, {"lossless": True}),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_form_gives_the_same_pixels(name, image, options, channels, tmp_path):
    image.save(tmp_path / name, **options)
    array = np.zeros((1, channels, 12, 12), "u1")
    assert decoding.decode_into(array, [tmp_path / name]) == []
    assert np.abs(array.astype(int) - PIXELS).max() <= 2


def test_clutter_changes_nothing(tmp_path):
    clean = prepared(save_stripes(tmp_path, 60)).digest
    for name in ("down/Thumbs.db", "down/._1.png", "__MACOSX/1.png", ".git/1.png", "README.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("clutter")
    assert prepared(tmp_path).digest == clean


def test_a_class_that_the_test_folder_lacks_shifts_no_label(tmp_path):
    save_stripes(tmp_path / "Train", 60)
    save_stripes(tmp_path / "TEST", 9, classes=["slanted"])
    (tmp_path / "TEST/slanted").rename(tmp_path / "TEST/Slanted")
    data = prepared(tmp_path)
    assert (data.schema.classes, data.test.y.tolist()) == (["across", "down", "slanted"], [2] * 3)


def test_held_out_classes_and_a_second_folder_are_novel(tmp_path):
    other = save_stripes(tmp_path / "other", 6)
    data = prepared(
        save_stripes(tmp_path / "own", 60), hold_out=["down"], unfamiliar_path=str(other)
    )
    assert (data.schema.classes, sum(map(len, data.novel.values()))) == (["across", "slanted"], 26)
    assert sum(data.counts.values()) == 40


def test_all_bad_images_are_named_at_once(tmp_path, monkeypatch):
    save_stripes(tmp_path, 60)
    (tmp_path / "down/cut.png").write_bytes((tmp_path / "down/1.png").read_bytes()[:99])
    (tmp_path / "across/empty.jpg").touch()
    Image.new("L", (99, 99)).save(tmp_path / "slanted/huge.png")
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    with pytest.raises(
        UserError, match=r"(?s)3 images.*empty.jpg: dam.*cut.png: dam.*huge.png: over"
    ):
        prepared(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train/none").mkdir(), "none has no image"),
        (
            lambda root: [shutil.rmtree(root / "train" / c) for c in ("down", "across")],
            "at least two",
        ),
        (
            lambda root: shutil.copytree(root / "train/down", root / "test/up"),
            "no training image has the class 'up'",
        ),
    ],
)
def test_bad_folders(spoil, message, tmp_path):
    spoil(save_stripes(tmp_path / "train", 60).parent)
    with pytest.raises(UserError, match=message):
        prepared(tmp_path)


def test_cifar10_is_fetched_and_checked(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(200, 3072), dtype="u1")
    records = np.column_stack([np.arange(200, dtype="u1") % 10, pixels])
    with tarfile.open(tmp_path / "c.tar.gz", "w:gz") as archive:
        for name, rows in zip(
            ("data_batch_1", "test_batch"), np.split(records, [190]), strict=True
        ):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = rows.nbytes
            archive.addfile(member, io.BytesIO(rows.tobytes()))
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cifar.pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.setattr(cifar, "URL", f"http://127.0.0.1:{server.server_port}/c.tar.gz")
        with pytest.raises(UserError, match="its checksum is wrong"):
            prepare(DataSettings(source="cifar10"), 0)
        monkeypatch.setattr(
            cifar, "CHECKSUM", hashlib.sha256((tmp_path / "c.tar.gz").read_bytes()).hexdigest()
        )
        test = prepare(DataSettings(source="cifar10"), 0).test
        server.shutdown()
    assert test.y.tolist() == list(range(10))
    assert np.array_equal(test.x.reshape(10, -1), pixels[190:])


def test_blur_and_rotation_agree_with_references():
    x = torch.rand(1, 1, 32, 32)
    expected = ndimage.gaussian_filter(x[0, 0].numpy(), 1.5)
    assert np.allclose(blur(x, 1.5)[0, 0, 8:-8, 8:-8], expected[8:-8, 8:-8], atol=1e-4)
    torch.testing.assert_close(rotate(x, 90), x.rot90(1, (2, 3)))


def test_classes_with_the_names_of_a_split_and_subfolders(tmp_path):
    for name in ("valid", "invalid"):
        save_stripes(tmp_path / name, 60)
    data = prepared(tmp_path)
    assert data.schema.classes == ["invalid", "valid"]
    assert sum(data.counts.values()) == 120


@pytest.mark.parametrize(
    ("suffix", "deepen"),
    [
        ("png", lambda pixels: pixels.astype("u2") * 16),
        ("png", lambda pixels: pixels.astype("u2") + 30_000),
        ("tiff", lambda pixels: pixels.astype("f4") * 40 + 300),
    ],
)
def test_deep_images_keep_their_grey_levels(suffix, deepen, tmp_path):
    for file in save_stripes(tmp_path / "bytes", 90).rglob("*.png"):
        (folder := tmp_path / "deep" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(deepen(np.asarray(Image.open(file)))).save(folder / f"{file.stem}.{suffix}")
    plain, deep = prepared(tmp_path / "bytes"), prepared(tmp_path / "deep")
    assert np.corrcoef(plain.test.x.ravel(), deep.test.x.ravel())[0, 1] > 0.999
    assert len(np.unique(deep.pool.x)) > 200


def test_every_file_is_read_or_counted(tmp_path):
    folder = save_stripes(tmp_path, 90) / "down"
    GREY.save(folder / "new.avif")
    (folder / "phone.HEIC").write_bytes(b"not read")
    data = prepared(tmp_path)
    assert sum(data.counts.values()) == 91
    assert "not read (1): 1 .heic. Convert HEIC" in " ".join(data.summary.notes)
