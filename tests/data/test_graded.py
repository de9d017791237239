import numpy as np
import pytest
from numpy.random import default_rng
from scipy import ndimage

from tta_plugins.data import graded
from tta_plugins.data.graded import GRADED, corrupted

PICTURE = np.kron(default_rng(0).integers(256, size=(8, 10, 3)), np.ones((7, 7, 1))).astype(np.uint8)


def test_constants_lie_on_straight_lines_between_imagenet_cs():
    grey = np.full((224, 224, 3), 128, np.uint8)
    assert corrupted(grey, "gaussian_noise", 1.5, default_rng(0)).std() / 255 == pytest.approx(0.10, abs=0.002)
    assert corrupted(PICTURE, "contrast", 0.5, default_rng(0)).std() / PICTURE.std() == pytest.approx(0.7, abs=0.01)
    photons = 1 / np.mean([1 / 25, 1 / 12])  # its reciprocal is what is interpolated
    noisy = corrupted(grey // 2, "shot_noise", 2.5, default_rng(0)) / 255
    assert noisy.var() == pytest.approx(0.25 / photons, rel=0.03)


@pytest.mark.parametrize("name", GRADED)
def test_each_grows_from_nothing_on_any_shape(name):
    if name == "frost":
        pytest.importorskip("imagecorruptions")
    found = [corrupted(PICTURE, name, severity, default_rng(0)) for severity in (0, 0.25, 5)]
    none, slight, strong = (np.abs(each.astype(int) - PICTURE).mean() for each in found)
    assert none == 0 and slight < strong and found[2].dtype == np.uint8


def test_glass_scatters_pixels_as_a_plain_loop_does():
    expected, rng = PICTURE.copy(), default_rng(0)
    for y in range(len(PICTURE) - 2, 2, -1):
        for x in range(PICTURE.shape[1] - 2, 2, -1):
            across, down = rng.integers(-2, 2, 2)
            expected[y, x] = expected[y + down, x + across]
    assert np.array_equal(graded._scattered(PICTURE, default_rng(0), 2), expected)


def test_zooming_is_scipys():
    square = PICTURE[:, :56] / 255
    expected = ndimage.zoom(square[4:52, 4:52], (1.19, 1.19, 1), order=1)[:56, :56]  # 48 pixels become 57
    np.testing.assert_allclose(graded._zoomed(square, 1.19), expected, atol=1e-9)
