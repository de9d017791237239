"""How often the verdict of `health` is right: python -m benchmarks.verdicts

It needs the stand-in at ./standin, and its modules small_sets and camvid_nets on the path.
"""

import itertools
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

import tta_plugins
from tta_plugins.tasks.segmentation import confusion_matrix, miou

METHODS = ("norm", "tent", "clesp_plus")
SEED = 20  # of the draws, and none that a rule was fitted on
MARGIN = 3  # points, from which a difference is a win or a loss
SHIFTS = {
    "clean": lambda images: images,
    "shift": lambda images: images,  # the set's own
    "faded": lambda images: 0.4 + 0.15 * images,
    "noisy": lambda images: (images + 0.15 * torch.randn_like(images)).clamp(0, 1),
}


class Stream(NamedTuple):
    model: nn.Module
    images: Tensor
    labels: Tensor  # or masks
    batch_size: int


def small_streams() -> Iterator[Stream]:
    sets = import_module("small_sets")
    kinds = itertools.product(("digits", "xray"), ("bn", "gn", "res"), SHIFTS, ("even", "skewed", "sorted"))
    for name, network, shift, classes in kinds:
        images, labels = sets.stream(name, "shift" if shift == "shift" else "clean", classes == "skewed", SEED)
        order = labels.argsort(stable=True) if classes == "sorted" else torch.arange(len(labels))
        yield Stream(sets.network(name, network), SHIFTS[shift](images)[order], labels[order], 64)


def street_streams(root: Path = Path("standin/camvid")) -> Iterator[Stream]:
    model = import_module("camvid_nets").load("resnet_fpn", root / "resnet_fpn.pt")
    for domain in ("day", "dusk", "noise", "contrast"):
        frames, masks = (
            torch.tensor(np.array([Image.open(path) for path in sorted((root / domain / kind).iterdir())[:48]]))
            for kind in ("images", "masks")
        )
        yield Stream(model, frames.permute(0, 3, 1, 2) / 255, masks, 1)


@torch.no_grad()
def answers(model: nn.Module, stream: Stream) -> Tensor:
    def enlarged(logits: Tensor) -> Tensor:
        is_map = logits.dim() > 2
        return nn.functional.interpolate(logits, stream.images.shape[2:], mode="bilinear") if is_map else logits

    return torch.cat([enlarged(model(batch)).argmax(1) for batch in stream.images.split(stream.batch_size)])


def score(predicted: Tensor, stream: Stream) -> float:
    """The accuracy or the mIoU, in percent."""
    if predicted.dim() == 1:
        return 100 * (predicted == stream.labels).float().mean().item()
    return float(miou(confusion_matrix(stream.labels.numpy(), predicted.numpy(), 11)))


def kind_of(unadapted: Tensor, stream: Stream) -> str:
    if unadapted.dim() > 1:
        return "segmenter"
    shares = [each.bincount().max() / len(each) for each in (unadapted, stream.labels)]
    return "collapsed source" if shares[0] > max(0.8, shares[1] + 0.05) else "other classifier"


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(SEED)
    runs = []
    for stream in itertools.chain(small_streams(), street_streams()):
        unadapted = answers(stream.model, stream)
        for name in METHODS:
            method = tta_plugins.adapt(stream.model, name)
            gain = score(answers(method, stream), stream) - score(unadapted, stream)
            outcome = "win" if gain > MARGIN else "loss" if gain < -MARGIN else "draw"
            runs.append((kind_of(unadapted, stream), name, outcome, method.health()["verdict"], gain))
    table = pd.DataFrame(runs, columns=["kind", "method", "outcome", "verdict", "gain"])
    print(pd.crosstab([table["kind"], table["outcome"]], table["verdict"]))
    print(pd.crosstab([table["method"], table["outcome"]], table["verdict"]))
    print(table.groupby("method")["gain"].agg(["mean", "min"]).round(1))


if __name__ == "__main__":
    main()
