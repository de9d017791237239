"""The table of uneven classes in docs/clesp_plus.md: python -m docs.measure.uneven PACK"""

import itertools
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score

import tta_plugins
from docs.measure.streams import error, predicted, print_table, small_sets


def main(pack: Path) -> None:
    sets, rows = small_sets(pack), []
    for skewed, name in itertools.product((False, True), ("norm", "tent", "roid", "clesp_plus")):
        plain, balanced = [], []
        for data, arch, split, seed in itertools.product(sets.CLASSES, ("bn", "gn", "res"), ("clean", "shift"), (0, 1)):
            (images, labels), model = sets.stream(data, split, skewed, seed), sets.network(data, arch)
            torch.manual_seed(seed)
            ours, source = predicted(tta_plugins.adapt(model, name), images), predicted(model, images)
            plain.append(error(ours, labels) - error(source, labels))
            balanced.append(100 * (balanced_accuracy_score(labels, source) - balanced_accuracy_score(labels, ours)))
        figures = (np.mean(plain), max(plain), np.mean(balanced))
        rows.append([f"{'Skewed' if skewed else 'Even'}, `{name}`", *(f"{value:+.2f}" for value in figures)])
    print_table(["Error less the source's", "Mean", "Worst stream", "Mean balanced error"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
