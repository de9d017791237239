"""CLESP+ against the source where classes are uneven or sorted: python -m benchmarks.uneven_classes [ENCODER]

It needs the stand-in's module small_sets on the path. A stream has up to 512 images, at batch 64.
"""

import itertools
import sys
import warnings
from importlib import import_module

import pandas as pd
import torch
from torch import Tensor, nn

import tta_plugins

SEEDS = (40, 41)  # of the draws, and none that a rule was fitted on
LENGTH = 512


@torch.no_grad()
def error(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return 100 * (torch.cat([model(batch).argmax(1) for batch in images.split(64)]) != labels).float().mean().item()


def main(encoder: str | None = None) -> None:
    warnings.simplefilter("ignore")  # that the answers have collapsed, as the classes here really have
    sets, runs = import_module("small_sets"), []
    kinds = ("digits", "xray"), ("clean", "shift"), ("skewed", "sorted"), SEEDS, ("bn", "gn", "res")
    for name, split, classes, seed, network in itertools.product(*kinds):
        torch.manual_seed(seed)
        images, labels = (each[:LENGTH] for each in sets.stream(name, split, classes == "skewed", seed))
        order = labels.argsort(stable=True) if classes == "sorted" else torch.arange(len(labels))
        source = sets.network(name, network)
        method = tta_plugins.adapt(source, encoder=encoder, MIXED_PRECISION=bool(encoder))
        before, after = (error(model, images[order], labels[order]) for model in (source, method))
        runs.append((name, split, classes, seed, network, before, after - before))
    table = pd.DataFrame(runs, columns=["set", "split", "classes", "seed", "network", "source", "change"])
    print(table.groupby("classes")["change"].agg(["count", "mean", "min", "max"]).round(1))
    print(table.nlargest(5, "change").round(1).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
