from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tta_plugins import UserError
from tta_plugins.data.images import IMAGENET_CROP, FileImages, fit_photo
from tta_plugins.data.listing import list_unlabelled


def read(name):
    return FileImages(Path(), [name], [0])[0]


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif"])
def test_sixteen_bits_keep_their_upper_eight(name):
    Image.fromarray(np.full((4, 4), 0x80FF, dtype=np.uint16)).save(name)
    assert np.unique(read(name)).tolist() == [128]


def test_a_twelve_bit_pgm_is_scaled_by_its_stated_maximum():
    Path("a.pgm").write_bytes(b"P5 1 1 4095 " + (1024).to_bytes(2))
    assert read("a.pgm").tolist() == [[[64] * 3]]


@pytest.mark.parametrize(("dtype", "kind"), [(np.float32, "floating-point"), (np.int32, "32-bit")])
def test_pixels_without_a_known_range_are_refused_by_name(dtype, kind):
    Image.fromarray(np.ones((4, 4), dtype=dtype)).save("a.tif")
    with pytest.raises(UserError, match=f"a.tif: .*{kind}"):
        read("a.tif")


def test_images_are_read_as_a_viewer_shows_them():
    ink = np.zeros((16, 16, 4), np.uint8)
    ink[:8, :, 3] = 255
    Image.fromarray(ink).save("ink.png")
    Image.new("RGB", (16, 16), (200, 30, 30)).save("red.heic", quality=100)
    assert read("ink.png")[[0, 15], 0, 0].tolist() == [0, 255]
    assert list_unlabelled(Path()).names == ["ink.png", "red.heic"]
    np.testing.assert_allclose(read("red.heic")[0, 0], [200, 30, 30], atol=4)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.dstack([np.full((4, 4), 255, np.uint8)] * 3 + [np.eye(4, dtype=np.uint8) * 255]), "transparent"),
        (np.eye(4, dtype=np.uint16) * 4095, "12 of its 16 bits"),
    ],
)
def test_an_image_that_would_be_blank_is_refused_by_name(pixels, cause):
    Image.fromarray(pixels).save("scan.png")
    with pytest.raises(UserError, match=f"scan.png.*{cause}"):
        read("scan.png")


def test_a_picture_of_an_unreadable_format_is_not_passed_over():
    Path("IMG_1.CR2").write_bytes(b"raw")
    with pytest.raises(UserError, match="IMG_1.CR2"):
        list_unlabelled(Path())


def test_crops_are_of_the_image_that_source_gets():
    picture = Image.new("RGB", (30, 20))
    picture.getexif()[0x0112] = 6  # to be turned
    picture.save("a.jpg", exif=picture.getexif())
    published, own = (
        FileImages(Path(), ["a.jpg"], [0], fit=partial(fit, (8, 8))) for fit in (IMAGENET_CROP.apply, fit_photo)
    )
    assert (published.uncropped(0)[0].shape, own.uncropped(0)[0].shape) == ((20, 30, 3), (30, 20, 3))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_rotated_grey_tiff_comes_out_upright(dtype):
    upright = np.random.default_rng(0).integers(256, size=(6, 10))
    stored = np.rot90(upright * (257 if dtype is np.uint16 else 1)).astype(dtype)
    Image.fromarray(stored).save("a.tif", tiffinfo={274: 6})
    assert np.array_equal(FileImages(Path(), ["a.tif"], [0], fit=lambda x: fit_photo((10, 6), x))[0][..., 0], upright)
