"""The runs in logs/reference/siglip and siglip_views: python -m docs.measure.siglip_runs PACS

No method here changes the image tower, so each view's feature is computed once. The records' times mean nothing.
"""

import sys
from typing import Any

import torch
from torch import Tensor

from tta_plugins import cli
from tta_plugins.core.state import image_keys

STREAM = "CORRUPTION.TYPE art_painting,cartoon,sketch CORRUPTION.IMAGE_SIZE 128 CORRUPTION.SUBSET random"
MANY_VIEWS = "CORRUPTION.NUM_EX 7 SAVE_DIR logs/reference/siglip_views"
RUNS = [
    *(f"{name} CORRUPTION.NUM_EX 256 SAVE_DIR logs/reference/siglip" for name in ("source", "tda", "stata")),
    *(f"{name} {MANY_VIEWS}" for name in ("source", "vte", "zero", "tpt")),
    f"tda TEST.N_AUGMENTATIONS 64 {MANY_VIEWS}",
]


def store_features() -> None:
    stored, compute = {}, _ImageTower.forward

    def forward(tower: Any, images: Tensor) -> Tensor:
        keys = image_keys(images)
        if new := [place for place, key in enumerate(keys) if key not in stored]:
            stored.update(zip((keys[place] for place in new), compute(tower, images[new]).float(), strict=True))
        return torch.stack([stored[key] for key in keys])

    _ImageTower.forward = forward


if __name__ == "__main__":
    store_features()
    for name, *keys in map(str.split, RUNS):
        common = ["DATA_DIR", sys.argv[1], "MIXED_PRECISION", "True", "TEST.NUM_WORKERS", "0", *STREAM.split()]
        cli.main(["--cfg", f"cfgs/zero_shot/{name}.yaml", *common, *keys])
