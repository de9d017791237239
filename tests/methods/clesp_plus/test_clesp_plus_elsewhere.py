"""CLESP+ with its shipped values, on trained members and data unlike CIFAR-10: 100 classes, in batches of 64."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tta_plugins import CLESPPlus
from tta_plugins.core.augment import random_affine
from tta_plugins.core.ensemble import PerMember
from tta_plugins.data.digits import digits
from tta_plugins.methods.norm import Norm, Source


class ChannelNorm(nn.LayerNorm):
    def forward(self, features):
        return super().forward(features.movedim(1, 3)).movedim(3, 1)


def two_digit_numbers(count, held_out):
    images, labels = digits(held_out)
    tens, ones = torch.randint(len(images), (2, count))
    return torch.cat([images[tens], images[ones]], dim=3), 10 * labels[tens] + labels[ones]


def train(norm, width, steps=300):
    layers = []
    for inputs, outputs, stride in ((3, width, 2), (width, 16, 2), (16, 16, 1)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), norm(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 4 * 8, 100))
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=steps)
    for _ in range(steps):
        images, labels = two_digit_numbers(64, held_out=False)
        optimizer.zero_grad()
        F.cross_entropy(network(random_affine(images, 64, 0.05, "border", flip=False)), labels).backward()
        optimizer.step()
        schedule.step()
    return network.eval()


def error(method, images, labels):
    predicted = torch.cat([method(batch).argmax(1) for batch in images.split(64)])
    return 100 * (predicted != labels).float().mean().item()


@pytest.mark.parametrize(("norm", "baseline"), [(nn.BatchNorm2d, Norm), (ChannelNorm, Source)])
def test_under_noise_it_beats_the_baseline_that_does_not_learn(norm, baseline):
    torch.manual_seed(0)
    members = [train(norm, width) for width in (6, 8, 10)]
    images, labels = two_digit_numbers(20 * 64, held_out=True)
    noisy = (images + 0.3 * torch.randn_like(images)).clamp(0, 1)
    before = error(PerMember(map(baseline, deepcopy(members))), noisy, labels)
    assert error(CLESPPlus(members, flip=False), noisy, labels) < before - 3
