"""A batch's style, as ReservoirTTA takes it: the log variances of three early layers of VGG-19."""

import torch
from torch import Tensor, nn
from torchvision.models import VGG19_Weights, vgg

from tta_plugins.errors import explaining
from tta_plugins.models.checkpoints import read_weights
from tta_plugins.models.hubs import fetch_torchvision
from tta_plugins.utils.files import user_path

PUBLISHED, RANDOM = "IMAGENET1K_V1", "random"
_TAPPED = (2, 5, 7)
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Styles(nn.Module):
    """Maps images to the mean and the mean square of each channel, as (images, 2, channels).

    Args:
        weights: "IMAGENET1K_V1" for torchvision's, which are downloaded; a file of those; or "random".
    """

    def __init__(self, weights: str) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.features = vgg.make_layers([64, 64, "M", 128, 128])[: max(_TAPPED) + 1].requires_grad_(False)
        if weights != RANDOM:
            with explaining(f"Cannot get VGG-19's weights, {weights}", OSError, KeyError, RuntimeError):
                file = fetch_torchvision(VGG19_Weights[weights]) if weights == PUBLISHED else user_path(weights)
                state = read_weights(file)
                self.load_state_dict({name: state[name] for name in self.state_dict()})

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        mean, std = (images.new_tensor(each).view(3, 1, 1) for each in (_MEAN, _STD))
        maps, moments = (images - mean) / std, []
        for number, layer in enumerate(self.features):
            maps = layer(maps)
            if number in _TAPPED:
                moments.append(torch.stack([maps.float().mean((2, 3)), maps.float().square().mean((2, 3))], dim=1))
        return torch.cat(moments, dim=2)


def style_of(moments: Tensor) -> Tensor:
    """Of all the images together."""
    mean, square = moments.mean(0)
    return (square - mean**2).clamp_min(1e-12).log()
