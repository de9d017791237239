import torch
from helpers import images

from tta_plugins.core.augment import warp


def test_warp_works_in_pixels():
    one, zero, batch = torch.ones(1), torch.zeros(1), images(2)[..., :6]
    moved = warp(batch, [[-one, zero, zero], [zero, one, 2 * one]], "border")
    torch.testing.assert_close(moved[..., :-2, :], batch.flip(3)[..., 2:, :])
