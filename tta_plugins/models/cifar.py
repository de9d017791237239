"""`cifar:` members: the paper's five networks, with the keys and weights of chenyaofo/pytorch-cifar-models."""

from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models import mobilenetv2, resnet, shufflenetv2, vgg

from tta_plugins.data.downloads import Remote, download, matches
from tta_plugins.errors import UserError
from tta_plugins.models.checkpoints import load_weights, read_weights
from tta_plugins.models.member import Member


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


class _GlobalAverage(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(features, 1).flatten(1)


def resnet20(classes: int) -> nn.Module:
    def stage(inputs: int, width: int) -> nn.Module:
        stride = width // inputs
        shortcut = nn.Sequential(_conv(inputs, width, 1, stride), nn.BatchNorm2d(width)) if stride > 1 else None
        first = resnet.BasicBlock(inputs, width, stride, shortcut)
        return nn.Sequential(first, resnet.BasicBlock(width, width), resnet.BasicBlock(width, width))

    return _named(
        conv1=_conv(3, 16, 3),
        bn1=nn.BatchNorm2d(16),
        relu=nn.ReLU(inplace=True),
        layer1=stage(16, 16),
        layer2=stage(16, 32),
        layer3=stage(32, 64),
        pool=_GlobalAverage(),
        fc=nn.Linear(64, classes),
    )


def vgg11_bn(classes: int) -> nn.Module:
    hidden = [layer for _ in range(2) for layer in (nn.Linear(512, 512), nn.ReLU(inplace=True), nn.Dropout())]
    return _named(
        features=vgg.make_layers(vgg.cfgs["A"], batch_norm=True),
        flatten=nn.Flatten(),
        classifier=nn.Sequential(*hidden, nn.Linear(512, classes)),
    )


def mobilenetv2_x0_5(classes: int) -> nn.Module:
    network = mobilenetv2.MobileNetV2(classes, width_mult=0.5)
    # Images of 32 pixels skip the first two halvings of the ImageNet network.
    network.features[0][0].stride = (1, 1)
    network.features[2].conv[1][0].stride = (1, 1)
    return network


class _ShuffleUnit(shufflenetv2.InvertedResidual):
    """Interleaves its halves in one copy that keeps channels last; torchvision's takes two and undoes it."""

    def forward(self, features: Tensor) -> Tensor:
        left, right = features.chunk(2, dim=1) if self.stride == 1 else (self.branch1(features), features)
        halves = [half.permute(0, 2, 3, 1) for half in (left, self.branch2(right))]
        return torch.stack(halves, dim=4).flatten(3).permute(0, 3, 1, 2)


def shufflenetv2_x0_5(classes: int) -> nn.Module:
    def stage(inputs: int, width: int, units: int) -> nn.Module:
        return nn.Sequential(_ShuffleUnit(inputs, width, 2), *(_ShuffleUnit(width, width, 1) for _ in range(units - 1)))

    return _named(
        conv1=nn.Sequential(_conv(3, 24, 3), nn.BatchNorm2d(24), nn.ReLU(inplace=True)),
        stage2=stage(24, 48, 4),
        stage3=stage(48, 96, 8),
        stage4=stage(96, 192, 4),
        conv5=nn.Sequential(_conv(192, 1024, 1), nn.BatchNorm2d(1024), nn.ReLU(inplace=True)),
        pool=_GlobalAverage(),
        fc=nn.Linear(1024, classes),
    )


class _RepVGGBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.rbr_identity = nn.BatchNorm2d(width) if (inputs, stride) == (width, 1) else None
        self.rbr_dense = _named(conv=_conv(inputs, width, 3, stride), bn=nn.BatchNorm2d(width))
        self.rbr_1x1 = _named(conv=_conv(inputs, width, 1, stride), bn=nn.BatchNorm2d(width))

    def forward(self, features: Tensor) -> Tensor:
        total = self.rbr_dense(features) + self.rbr_1x1(features)
        if self.rbr_identity is not None:
            total += self.rbr_identity(features)
        return total.relu_()


def repvgg_a0(classes: int) -> nn.Module:
    def stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Module:
        rest = (_RepVGGBlock(width, width, 1) for _ in range(blocks - 1))
        return nn.Sequential(_RepVGGBlock(inputs, width, stride), *rest)

    return _named(
        stage0=_RepVGGBlock(3, 48, 1),
        stage1=stage(48, 48, 2, 1),
        stage2=stage(48, 96, 4, 2),
        stage3=stage(96, 192, 14, 2),
        stage4=stage(192, 1280, 1, 2),
        pool=_GlobalAverage(),
        linear=nn.Linear(1280, classes),
    )


ARCHITECTURES: dict[str, Callable[[int], nn.Module]] = {
    build.__name__: build for build in (resnet20, vgg11_bn, mobilenetv2_x0_5, shufflenetv2_x0_5, repvgg_a0)
}


RELEASES = "https://github.com/chenyaofo/pytorch-cifar-models/releases/download"
NORMALISATION = {
    10: ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    100: ((0.5070, 0.4865, 0.4409), (0.2673, 0.2564, 0.2761)),
}
# Architecture -> its release, then for each class count the start of the file's SHA-256 and the clean accuracy.
PUBLISHED = {
    "resnet20": ("resnet", {10: ("4118986f", 92.60), 100: ("23dac2f1", 68.83)}),
    "vgg11_bn": ("vgg", {10: ("eaeebf42", 92.79), 100: ("57d0759e", 70.78)}),
    "mobilenetv2_x0_5": ("mobilenetv2", {10: ("ca14ced9", 92.88), 100: ("9f915757", 70.88)}),
    "shufflenetv2_x0_5": ("shufflenetv2", {10: ("1308b4e9", 90.13), 100: ("1977720f", 67.82)}),
    "repvgg_a0": ("repvgg", {10: ("ef08a50e", 94.39), 100: ("2df1edd0", 75.22)}),
}


def file_stem(architecture: str, classes: int) -> str:
    return f"cifar{classes}_{architecture}"


def cifar_member(architecture: str, classes: int, cache: Path, checkpoint: Path | None) -> Member:
    if classes not in NORMALISATION:
        raise UserError(f"cifar:{architecture} has 10 or 100 classes, and the data has {classes}.")
    release, files = PUBLISHED[architecture]
    digest, accuracy = files[classes]
    name = f"{file_stem(architecture, classes)}-{digest}.pt"
    remote = Remote(f"{RELEASES}/{release}/{name}", f"sha256:{digest}")
    path = checkpoint or download(remote, cache / name, read_weights)
    network = ARCHITECTURES[architecture](classes)
    load_weights(network, path)
    published = matches(path, remote.checksum)
    return Member(network, *NORMALISATION[classes], side=32, published=published, published_accuracy=accuracy)
