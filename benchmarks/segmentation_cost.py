"""What a segmenter costs: python -m benchmarks.segmentation_cost [METHOD FRAMES CLASSES]

With no arguments it times Tent's step and the scoring of a frame, each beside a plain loop. With them it gives the peak
memory. The network is the first half of a ResNet-18, with logits at an eighth of the size, on frames of 960 x 540.
"""

import resource
import sys
import time
from collections.abc import Callable

import numpy as np
import timm
import torch
from torch import Tensor, nn

import tta_plugins
from tta_plugins.tasks.enlarging import enlarged_answers
from tta_plugins.tasks.segmentation import confusion_matrix

TURNS = 12


def segmenter(classes: int = 19) -> nn.Module:
    body = timm.create_model("resnet18", num_classes=0, global_pool="")
    return nn.Sequential(*list(body.children())[:6], nn.Conv2d(128, classes, 1)).eval()


def plain_tent(model: nn.Module) -> Callable[[Tensor], None]:
    trained = tta_plugins.norm_parameters(model.train().requires_grad_(False))
    optimizer = torch.optim.Adam([weight.requires_grad_() for weight in trained], 1e-4)

    def step(frame: Tensor) -> None:
        logits = nn.functional.interpolate(model(frame), frame.shape[2:], mode="bilinear")
        optimizer.zero_grad()
        (-(logits.softmax(1) * logits.log_softmax(1)).sum(1)).mean().backward()
        optimizer.step()

    return step


def plain_scoring(logits: Tensor, mask: np.ndarray) -> None:
    predicted = nn.functional.interpolate(logits, mask.shape, mode="bilinear").argmax(1)[0].numpy()
    np.bincount((mask.astype(int) * 19 + predicted).ravel(), minlength=19 * 19)


def our_scoring(logits: Tensor, mask: np.ndarray) -> None:
    confusion_matrix(mask, enlarged_answers(logits, mask.shape)[0], 19)


def compare(title: str, plain: Callable[..., object], ours: Callable[..., object], *arguments: object) -> None:
    """In turns, after one call of each."""
    seconds = [0.0, 0.0]
    for turn in range(TURNS + 1):
        for number, step in enumerate((plain, ours)):
            start = time.process_time()
            step(*arguments)
            seconds[number] += (time.process_time() - start) * (turn > 0)
    print(f"{title} takes {1000 * seconds[1] / TURNS:.0f} ms, {seconds[1] / seconds[0]:.2f} times a plain loop's time.")


def main() -> None:
    if sys.argv[1:]:
        name, frames, classes = sys.argv[1:]
        method = tta_plugins.adapt(segmenter(int(classes)), name)
        for _ in range(int(frames)):
            method(torch.rand(1, 3, 540, 960))
        return print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    compare("Tent's step", plain_tent(segmenter()), tta_plugins.adapt(segmenter(), "tent"), torch.rand(1, 3, 540, 960))
    regions = nn.functional.interpolate(4 * torch.randn(1, 19, 9, 16), (135, 240), mode="bicubic")  # as in a street
    mask = np.random.default_rng(0).integers(19, size=(27, 48), dtype=np.uint8).repeat(40, 0).repeat(40, 1)
    compare("Scoring against a mask of 1920 x 1080", plain_scoring, our_scoring, regions, mask)


if __name__ == "__main__":
    main()
