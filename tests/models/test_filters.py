import io

import numpy as np
import pytest
import torch
from helpers import images
from scipy import ndimage

from tta_plugins.models import filters


def test_views_match_scipys_filters():
    batch = images(2)[..., :6]

    def smooth(pixels, side):
        kernel = np.array([side, 1 - 2 * side, side])
        return ndimage.correlate(pixels, np.outer(kernel, kernel)[None, None], mode="nearest")

    cross = ndimage.generate_binary_structure(2, 1)[None, None]
    smoothed, despeckled = filters.smoothed(batch), filters.despeckled(batch)
    np.testing.assert_allclose(smoothed, smooth(batch.numpy(), 0.2), atol=1e-6)
    median = ndimage.median_filter(batch.numpy(), footprint=cross, mode="nearest")
    np.testing.assert_allclose(despeckled, smooth(median, 0.15), atol=1e-6)


@pytest.mark.parametrize(
    "gain", [torch.zeros(0), 1 + torch.arange(3 * 8 * 8).view(3, 8, 8) / 200], ids=["median", "gain"]
)
def test_a_frozen_view_survives_saving_and_torch_export_and_takes_other_sizes(gain):
    mean, std = torch.tensor(0.4), torch.tensor(0.2)
    torch.save(filters.as_layer(gain, mean, std), saved := io.BytesIO())
    layer, batch = torch.load(io.BytesIO(saved.getvalue()), weights_only=False), (images(2) - mean) / std
    expected = filters.restored(filters.dct(images(2)), gain) if gain.numel() else filters.despeckled(images(2))
    torch.testing.assert_close(torch.export.export(layer, (batch,)).module()(batch), (expected - mean) / std)
    assert layer(images(1, side=13)).shape == (1, 3, 13, 13)
