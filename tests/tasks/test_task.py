"""A task of one's own: one class for each half of an image."""

import re

import pytest
import torch
from helpers import ROOT, images, network
from torch import nn

from tta_plugins import adapt
from tta_plugins.tasks.classification import Classification
from tta_plugins.tasks.registry import TASKS


class Halves(Classification):
    name, model_noun, output_shape = "halves", "a classifier of halves", "(batch, classes, 2)"
    watched_rows = 2

    def takes(self, outputs):
        return outputs.dim() == 3

    def as_rows(self, outputs, images):
        return outputs.transpose(1, 2).flatten(0, 1)

    def as_outputs(self, rows, images):
        return rows.unflatten(-2, (len(images), 2)).transpose(-1, -2)

    def rows_per_image(self, images):
        return 2


@pytest.mark.filterwarnings("ignore:The predictions have")
def test_a_third_task_is_one_class_and_its_registration(monkeypatch):
    monkeypatch.setitem(TASKS, Halves.name, Halves())
    model = nn.Sequential(*network(6), nn.Unflatten(1, (3, 2)))
    method, optimizer = adapt(model, "tent", lr=0.1), torch.optim.Adam(model[1].parameters(), 0.1)
    for batch in (images(), images(seed=1)):
        torch.testing.assert_close(method(batch), logits := model(batch), atol=1e-4, rtol=0)
        optimizer.zero_grad()
        (-(logits.softmax(1) * logits.log_softmax(1)).sum(1)).mean().backward()
        optimizer.step()
    assert method.health()["samples"] == 2 * 64


def test_only_the_tasks_own_files_ask_whether_it_is_segmenting():
    asking = re.compile(r'\.segments\b|== "segmentation"|"(confusion|miou)" in|isinstance\(\w+, Segmentation\)')
    files = [path for path in (ROOT / "tta_plugins").rglob("*.py") if asking.search(path.read_text())]
    assert {path.parent.name for path in files} == {"tasks"}
