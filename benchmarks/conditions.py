"""CLESP+ by default where conditions mix or return, and its time: python -m benchmarks.conditions

It needs the stand-in at ./standin. The member is resnet20.
"""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import tta_plugins
from tta_plugins.models.cifar import cifar_member
from tta_plugins.names import CORRUPTIONS

STANDIN = Path("standin")
LABELS = "data/CIFAR-10-C/labels.npy"
SEVERITY_5 = 40_000  # its first row
BATCH_SIZE = 200


def resnet20() -> nn.Module:
    member = cifar_member("resnet20", 10, STANDIN, STANDIN / "members/cifar10_resnet20.pt")
    member.try_channels_last(torch.zeros(2, 3, 32, 32))
    return member


def load(domain: str, first: int, count: int) -> tuple[Tensor, Tensor]:
    if domain == "clean":
        paths = sorted(STANDIN.glob("clean/*/*.png"), key=lambda path: path.name)[first : first + count]
        pixels = np.array([Image.open(path) for path in paths])
    else:
        pixels = np.load(STANDIN / f"data/CIFAR-10-C/{domain}.npy", mmap_mode="r")[SEVERITY_5 + first :][:count]
    labels = np.load(STANDIN / LABELS)[first : first + count]
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 255, torch.tensor(labels)


@torch.no_grad()
def mistakes(model: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor) -> Tensor:
    """100 for each wrong answer, so that their mean is the error."""
    return 100.0 * (torch.cat([model(batch).argmax(1) for batch in images.split(BATCH_SIZE)]) != labels)


def shuffled_together(domains: list[str], count: int) -> Tensor:
    """The error in each domain. No image comes twice."""
    images, labels = map(torch.cat, zip(*(load(name, n * count, count) for n, name in enumerate(domains)), strict=True))
    order = torch.randperm(len(labels))
    wrong = mistakes(tta_plugins.adapt(resnet20()), images[order], labels[order])
    return wrong[order.argsort()].view(len(domains), count).mean(1)


def mixed() -> None:
    print(f"15 corruptions mixed, 300 images each: {shuffled_together(list(CORRUPTIONS), 300).mean():.1f}%")
    for domains in (["clean", "gaussian_noise", "contrast"], ["clean", "fog", "defocus_blur"]):
        for n, (name, shared) in enumerate(zip(domains, shuffled_together(domains, 800), strict=True)):
            own = mistakes(tta_plugins.adapt(resnet20()), *load(name, n * 800, 800)).mean()
            print(f"{name} among {domains}: {shared:.1f}%, and with a method of its own {own:.1f}%")


def returning() -> None:
    """The same 200 images end a condition's first visit, and begin its second."""
    method, domains = tta_plugins.adapt(resnet20()), ["gaussian_noise", "fog", "defocus_blur", "contrast", "snow"]
    left = [mistakes(method, *load(name, 0, 1000))[-200:].mean() for name in domains]
    back = []
    for name in domains:
        back.append(mistakes(method, *load(name, 800, 1000))[:200].mean())
    print(f"On leaving a condition {np.mean(left):.1f}%, and on returning to it {np.mean(back):.1f}%")


@torch.no_grad()
def time_ratio(domain: str, batch_size: int, count: int, summarise: Callable[..., np.ndarray]) -> float:
    """Over the plain model's, in turns, after the first 400 images."""
    models, seconds = (tta_plugins.adapt(resnet20()), resnet20()), []
    for batch in load(domain, 0, count)[0].split(batch_size):
        for model in models:
            start = time.process_time()
            model(batch)
            seconds.append(time.process_time() - start)
    ours, plain = summarise(np.reshape(seconds, (-1, 2))[400 // batch_size :], axis=0)
    return ours / plain


def main() -> None:
    torch.manual_seed(1)
    mixed()
    returning()
    for domain in ("gaussian_noise", "fog", "snow"):
        print(f"Time on {domain} at batch {BATCH_SIZE}: {time_ratio(domain, BATCH_SIZE, 2400, np.mean):.1f} times")
    print(f"Time on single images of noise, the median: {time_ratio('gaussian_noise', 1, 700, np.median):.1f} times")


if __name__ == "__main__":
    main()
