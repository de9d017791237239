"""A segmenter's step beside a plain loop's, and its peak memory: python -m benchmarks.segmentation_cost [METHOD FRAMES]

The network is a ResNet-18 with a head of 19 classes at an eighth of the size, on frames of 960 x 540.
"""

import resource
import sys
import time
from collections.abc import Callable

import timm
import torch
from torch import Tensor, nn

import tta_plugins


def segmenter() -> nn.Module:
    body = timm.create_model("resnet18", num_classes=0, global_pool="")
    return nn.Sequential(*list(body.children())[:6], nn.Conv2d(128, 19, 1)).eval()


def plain_tent(model: nn.Module) -> Callable[[Tensor], None]:
    trained = tta_plugins.norm_parameters(model.train().requires_grad_(False))
    optimizer = torch.optim.Adam([weight.requires_grad_() for weight in trained], 1e-4)

    def step(frame: Tensor) -> None:
        logits = nn.functional.interpolate(model(frame), frame.shape[2:], mode="bilinear")
        optimizer.zero_grad()
        (-(logits.softmax(1) * logits.log_softmax(1)).sum(1)).mean().backward()
        optimizer.step()

    return step


def main() -> None:
    if sys.argv[1:]:
        method = tta_plugins.adapt(segmenter(), sys.argv[1])
        for _ in range(int(sys.argv[2])):
            method(torch.rand(1, 3, 540, 960))
        return print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    steps, seconds = [plain_tent(segmenter()), tta_plugins.adapt(segmenter(), "tent")], [0.0, 0.0]
    for turn, frame in enumerate(torch.rand(13, 1, 3, 540, 960)):
        for number, step in enumerate(steps):
            start = time.process_time()
            step(frame)
            seconds[number] += (time.process_time() - start) * (turn > 0)
    print(f"Tent takes {seconds[1] / seconds[0]:.2f} times as long as a plain loop.")


if __name__ == "__main__":
    main()
