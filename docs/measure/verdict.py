"""The table in docs/health.md: python -m docs.measure.verdict PACK STANDIN"""

import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import tta_plugins
from docs.measure.streams import cifar_images, cifar_model, error, predicted, print_table, small_sets

METHODS = ("norm", "tent", "roid", "clesp_plus")
CORRUPTIONS = (
    ("impulse_noise", 5), ("glass_blur", 5), ("zoom_blur", 5), ("frost", 5), ("elastic_transform", 5),
    ("impulse_noise", 2), ("zoom_blur", 2), ("clean", 0),
)  # fmt: skip
VERDICTS = ("hurts", "unsure", "helps")


def streams(pack: Path, standin: Path) -> Iterator[tuple[str, nn.Module, Tensor, Tensor]]:
    sets = small_sets(pack)
    for data, arch, split, skewed, seed in itertools.product(
        sets.CLASSES, ("bn", "gn", "res"), ("clean", "shift"), (False, True), (6, 7)
    ):
        yield "Small sets", sets.network(data, arch), *sets.stream(data, split, skewed, seed)
    model = cifar_model(standin, "shufflenetv2_x0_5")
    for seed, domain in enumerate(CORRUPTIONS, 40):
        images, labels = (part[:5000] for part in cifar_images(standin, *domain))
        shuffled = np.random.RandomState(seed).permutation(5000)[:1024]
        for order in (shuffled, sets.skewed(labels, 10, seed), shuffled[labels[shuffled].argsort(stable=True)]):
            yield "CIFAR-10", model, images[order], labels[order]


def main(pack: Path, standin: Path) -> None:
    counts: dict[str, Counter] = {}
    for data, model, images, labels in streams(pack, standin):
        images, labels = images[:1024], labels[:1024]
        unadapted = error(predicted(model, images), labels)
        for name in METHODS:
            torch.manual_seed(0)
            method = tta_plugins.adapt(model, name)
            change = error(predicted(method, images), labels) - unadapted
            outcome = "losses" if change > 3 else "wins" if change < -3 else "draws"
            for group in (data, "All"):
                counts.setdefault(f"{group}, {outcome}", Counter())[method.health()["verdict"]] += 1
    rows = [
        [title, str(found.total()), *(f"{found[verdict] / found.total():.0%}" for verdict in VERDICTS)]
        for title, found in sorted(counts.items())
    ]
    print_table(["Runs", "Count", *VERDICTS], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
