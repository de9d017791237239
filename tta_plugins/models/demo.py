"""`demo:` members: small, different networks, trained on the digits once and cached."""

import logging
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.augment import random_affine
from tta_plugins.data.demo import Demo
from tta_plugins.data.digits import Frames, digits
from tta_plugins.errors import UserError
from tta_plugins.models.checkpoints import load_weights, save
from tta_plugins.models.member import Member
from tta_plugins.names import CLEAN
from tta_plugins.tasks.segmentation import Segmentation
from tta_plugins.utils.files import remove_scratch

log = logging.getLogger(__name__)
_STEPS, _BATCH = 400, 64

# Name -> (width, kernel, stride) of each convolution.
LAYERS = {
    "deep": [(8, 3, 1), (16, 3, 2), (16, 3, 1), (32, 3, 2)],
    "wide": [(16, 5, 2), (32, 3, 2)],
    "narrow": [(6, 5, 1), (12, 3, 2), (24, 3, 2)],
    "deep_segmenter": [(12, 3, 2), (24, 3, 1), (24, 3, 1), (24, 3, 1)],
    "wide_segmenter": [(16, 5, 2), (24, 5, 1), (24, 3, 1)],
}


def _build(name: str) -> nn.Module:
    layers: list[nn.Module] = []
    inputs = 3
    for width, kernel, stride in LAYERS[name]:
        layers += [nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
        inputs = width
    head = [nn.Conv2d(inputs, 11, 1)] if "segmenter" in name else [nn.Flatten(), nn.Linear(inputs * 16, 10)]
    return nn.Sequential(*layers, *head)


def _loss(network: nn.Module, frames: Frames | None) -> Tensor:
    """On a random batch, with mirror images as on CIFAR, so that the methods which flip are not handicapped."""
    if frames:
        batch, mirror = torch.randint(len(frames), (8,)).numpy(), [2] * int(torch.randint(2, ()))
        images, masks = (torch.tensor(each[batch]).flip(mirror) for each in (frames.pixels, frames.masks))
        return F.cross_entropy(Segmentation().logits_of(network, images.movedim(3, 1) / 255), masks.flatten())
    images, labels = digits(held_out=False)
    rows = torch.randint(len(images), (_BATCH,))
    return F.cross_entropy(network(random_affine(images[rows], _BATCH, 0.06, "border")), labels[rows])


def _train(name: str) -> nn.Module:
    frames = Frames(CLEAN, 0, held_out=False) if "segmenter" in name else None
    torch.default_generator.manual_seed(list(LAYERS).index(name))
    network = _build(name)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=_STEPS)
    for _ in range(_STEPS):
        optimizer.zero_grad()
        _loss(network, frames).backward()
        optimizer.step()
        schedule.step()
    return network


def demo_member(name: str, cache: Path, checkpoint: Path | None) -> Member:
    path = checkpoint or cache / f"{name}.pt"
    if not checkpoint and not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f".{name}.lock"):
            if not path.exists():
                log.info("Training the demo member '%s' into %s", name, path)
                with torch.random.fork_rng(devices=[]), torch.enable_grad():
                    remove_scratch(cache, path.name)
                    save(_train(name).state_dict(), path)
    network = _build(name)
    try:
        load_weights(network, path)
    except UserError as error:
        if checkpoint:
            raise
        raise UserError(f"{path} is damaged: remove it, and it is trained again.") from error
    return Member(network, side=Demo.side)
