"""The streams on which the scripts beside this one measure the library."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tta_plugins.models.cifar import cifar_member


def small_sets(pack: Path) -> Any:
    """The module of the stand-in pack that holds the X-rays, the digits and their networks."""
    sys.path.insert(0, str(pack))
    return import_module("small_sets")


def cifar_model(standin: Path, name: str) -> nn.Module:
    member = cifar_member(name, 10, standin, standin / f"members/cifar10_{name}.pt")
    return member.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def cifar_images(standin: Path, corruption: str, severity: int) -> tuple[Tensor, Tensor]:
    """All 10,000."""
    if corruption == "clean":
        from torchvision.io import decode_image

        files = sorted((standin / "clean").glob("*/*.png"), key=lambda path: int(path.stem))
        images = torch.stack([decode_image(str(file)) for file in files])
    else:
        pixels = np.load(standin / f"data/CIFAR-10-C/{corruption}.npy", mmap_mode="r")
        images = torch.tensor(pixels[(severity - 1) * 10_000 :][:10_000]).permute(0, 3, 1, 2)
    return images / 255, torch.tensor(np.load(standin / "data/CIFAR-10-C/labels.npy")[:10_000]).long()


@torch.no_grad()
def predicted(model: nn.Module, images: Tensor, batch: int = 64) -> Tensor:
    return torch.cat([model(part).argmax(1) for part in images.split(batch)])


def error(answers: Tensor, labels: Tensor) -> float:
    return 100 * (answers != labels).float().mean().item()


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, [":--", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |", flush=True)
