import pytest
import torch
from torch.nn import functional as F

from tta_plugins.core import losses
from tta_plugins.names import RULES
from tta_plugins.tasks import enlarging


@pytest.mark.parametrize("size", [(12, 16), (37, 50), (5, 7)])
def test_the_answers_are_those_of_logits_that_were_enlarged_whole(size, monkeypatch):
    monkeypatch.setattr(enlarging, "_VALUES_AT_ONCE", 500)
    generator = torch.Generator().manual_seed(0)
    regions = F.interpolate(torch.randn(1, 5, 2, 3, generator=generator), (12, 16), mode="bilinear")
    maps = 5 * regions + torch.randn(3, 5, 12, 16, generator=generator)
    rows = F.interpolate(maps, size, mode="bilinear").flatten(2).transpose(1, 2)
    expected = torch.stack([*(losses.combine(rows, rule) for rule in RULES), *rows]).argmax(2).view(6, *size)
    assert enlarging.enlarged_answers(maps, size, RULES).tolist() == expected.tolist()
