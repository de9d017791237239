"""Draw the figure of CLESP+, from the demo's digits: python -m benchmarks.clesp_plus_figure"""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import tta_plugins
from tta_plugins.data.digits import as_images
from tta_plugins.methods.clesp_plus.candidates import CANDIDATES, restored
from tta_plugins.methods.clesp_plus.conditions import signatures
from tta_plugins.models import filters
from tta_plugins.models.demo import demo_member

ROOT = Path(__file__).resolve().parents[1]
CAMERAS = ("clean", "gaussian_noise", "contrast")
COLOURS = ("#0072b2", "#d55e00", "#009e73")


def main() -> None:
    torch.manual_seed(0)
    pixels = np.concatenate([as_images(name, 5, held_out=True).pixels[:400] for name in CAMERAS])
    images = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255)[torch.randperm(len(pixels))]
    method = tta_plugins.adapt(demo_member("deep", ROOT / "ckpt/demo", None).network)
    for batch in images.split(200):
        method(batch)
    found, points = np.array(method.method.conditions_of(images)), PCA(2).fit_transform(signatures(images))

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1, 1.25))
    scatter, rows = left.subplots(), right.subplots(len(CAMERAS), len(CANDIDATES))
    left.suptitle("1. Each image goes to a condition", fontsize=11)
    right.suptitle("2. Its best candidates answer (framed)", fontsize=11)
    scatter.set(xticks=[], yticks=[], xlabel="signatures, on their two principal axes")
    for condition, colour, row in zip(method.health()["conditions"], COLOURS, rows, strict=False):
        is_own = found == condition["condition"]
        scatter.scatter(*points[is_own].T, s=5, color=colour, label=f"condition {condition['condition']}")
        own = images[is_own]
        views = own, own, filters.despeckled(own), restored(own)[0]
        for axes, name, view in zip(row, CANDIDATES, views, strict=True):
            axes.imshow(view[0].permute(1, 2, 0).clamp(0, 1))
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set(color=colour, linewidth=5 * (name in condition["answered_by"]))
        row[0].set_ylabel(f"condition {condition['condition']}", color=colour, fontsize=9)
    for axes, name in zip(rows[0], CANDIDATES, strict=True):
        axes.set_title(name, fontsize=9)
    scatter.legend(frameon=False, markerscale=3, fontsize=9)
    figure.savefig(ROOT / "docs/pictures/clesp_plus.png", dpi=110)


if __name__ == "__main__":
    main()
