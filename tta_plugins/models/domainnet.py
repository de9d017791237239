"""`domainnet:` members: AdaContrast's source models for DomainNet-126 (Chen et al., 2022), one per domain."""

from pathlib import Path

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.data.imagenet import ORDER_FROM
from tta_plugins.errors import UserError
from tta_plugins.models.checkpoints import load_weights
from tta_plugins.models.member import Member, Needs

NAMES = [*ORDER_FROM, "resnet50"]  # the last is the peers' spelling, with a checkpoint
_BOTTLENECK, _CLASSES = 256, 126
_CHECKPOINTS = "https://drive.google.com/drive/folders/1OOSzrl6kzxIlEhNAK168dPXJcHwJ1A2X"


class _WeightNormHead(nn.Module):
    """With the keys of `torch.nn.utils.weight_norm`, whose own modules cannot be copied."""

    in_features, out_features = _BOTTLENECK, _CLASSES

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(_CLASSES))
        self.weight_g = nn.Parameter(torch.ones(_CLASSES, 1))
        self.weight_v = nn.Parameter(torch.ones(_CLASSES, _BOTTLENECK))

    @property
    def weight(self) -> Tensor:
        return self.weight_g * F.normalize(self.weight_v)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)


class BottleneckResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(torchvision.models.resnet50(num_classes=_BOTTLENECK), nn.BatchNorm1d(_BOTTLENECK))
        self.fc = _WeightNormHead()

    def added_parameters(self) -> list[nn.Parameter]:
        """Those that ImageNet did not train, which AdaContrast adapts faster."""
        layers = map(self.get_submodule, ("encoder.0.fc", "encoder.1", "fc"))
        return [weight for layer in layers for weight in layer.parameters()]

    def forward(self, images: Tensor) -> Tensor:
        return self.fc(self.encoder(images))


def domainnet_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    if not checkpoint and name not in ORDER_FROM:
        raise UserError(f"domainnet:{name} needs a checkpoint. Or name its source domain, as in domainnet:real.")
    paths = [needs.cache / f"domainnet126/best_{name}_2020{suffix}" for suffix in (".pth", ".pth.tar")]
    if not (path := checkpoint or next(filter(Path.is_file, paths), None)):
        raise UserError(f"There is no checkpoint {paths[0]}. It is not downloaded for you: get it from {_CHECKPOINTS}.")
    load_weights(network := BottleneckResNet(), path)
    return Member(network, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), side=224, head="fc", published=not checkpoint)
