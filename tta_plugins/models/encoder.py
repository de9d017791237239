"""An encoder: a frozen network from images to features, which has no head and knows no class."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from tta_plugins.errors import UserError, explaining
from tta_plugins.models import huggingface
from tta_plugins.models.anatomy import copy_of
from tta_plugins.models.member import Frame
from tta_plugins.utils.files import tensors_hash

_LEAST_SIDE = 126  # to which small images are enlarged, for an encoder that takes any size
_AT_ONCE = 64


class _Pretrained(nn.Module):
    """A hub's network with its own normalisation, on the centre square of each image.

    Args:
        network: It gives features as a tensor, or as transformers' models do.
        mean: Of its normalisation.
        std: Of its normalisation.
        side: Of its training images.
        step: If above 0 it takes any multiple of this, and images are not enlarged to `side`, which would only cost.
    """

    def __init__(self, network: nn.Module, mean: list[float], std: list[float], side: int, step: int) -> None:
        super().__init__()
        self.network, self.side, self.step = network, side, step
        self.mean, self.std = (nn.Buffer(torch.tensor(each).float().view(-1, 1, 1)) for each in (mean, std))

    def forward(self, images: Tensor) -> Tensor:
        side = self.side
        if self.step:
            side = min(side, max(_LEAST_SIDE, min(images.shape[2:])) // self.step * self.step)
        square = Frame(side, side, bicubic=True).apply(images)
        return self.network((square - self.mean) / self.std)  # which also gives a grey image three channels


class _Pooled(nn.Module):
    """The pooled output of a transformers model or, if it has none, its class token."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images)
        pooled = getattr(outputs, "pooler_output", None)
        return outputs.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def _from_hf(name: str) -> nn.Module:
    model, report = huggingface.load("AutoModel", name, output_loading_info=True)
    if untrained := sorted(report["missing_keys"]):
        if not all(key.startswith("pooler.") for key in untrained):
            raise UserError(f"hf:{name} has no trained {untrained[0]}.")
        model.pooler = None  # a classifier's checkpoint has none
    inputs, config = huggingface.preprocessing(name), model.config
    step = config.patch_size if config.model_type.startswith("dinov2") else 0
    return _Pretrained(_Pooled(getattr(model, "vision_model", model)), inputs.mean, inputs.std, inputs.side, step)


def _from_timm(name: str) -> nn.Module:
    import timm

    with explaining(f"Cannot load timm:{name}", Exception):  # the hub's errors share no base class
        network: Any = timm.create_model(name, pretrained=True, num_classes=0)
    inputs = network.pretrained_cfg
    step = 0 if inputs.get("fixed_input_size") else 32
    return _Pretrained(network, inputs["mean"], inputs["std"], inputs["input_size"][-1], step)


_LOADERS = {"hf": _from_hf, "timm": _from_timm}


def _network(given: object) -> nn.Module:
    if isinstance(given, nn.Module):
        return copy_of(given)
    prefix, _, name = given.strip().partition(":") if isinstance(given, str) else ("", "", "")
    if prefix.lower() not in _LOADERS or not name:
        raise UserError(f"An encoder is hf:NAME, timm:NAME, or a module from images to features; not {given!r}.")
    with torch.random.fork_rng(devices=[]):
        return _LOADERS[prefix.lower()](name)


class Encoder(nn.Module):
    """It takes images in [0, 1], stays frozen, follows `to`, and is no part of a state dict.

    Args:
        given: `hf:NAME` or `timm:NAME`, or a module from images to (images, features), which is copied.
    """

    def __init__(self, given: str | nn.Module) -> None:
        super().__init__()
        self.name = given if isinstance(given, str) else type(given).__name__
        self.held = [_network(given).float().eval().requires_grad_(False)]  # in a list, which torch does not look into

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        failures = RuntimeError, AssertionError, ValueError, TypeError, AttributeError, IndexError
        with explaining(f"The encoder {self.name} fails on images of shape {tuple(images.shape)}", *failures):
            parts = [(self.held[0](part.float()), part) for part in images.split(_AT_ONCE)]
        for features, part in parts:
            is_tensor = isinstance(features, Tensor)
            if not is_tensor or features.dim() < 2 or len(features) != len(part) or features.shape[2:].numel() > 1:
                found = f"the shape {tuple(features.shape)}" if is_tensor else f"a {type(features).__name__}"
                raise UserError(
                    f"The encoder {self.name} must return one tensor of features, (images, features), and returns "
                    f"{found}. Wrap it in a module that picks or pools them."
                )
        return torch.cat([features.flatten(1).float() for features, _ in parts])

    def require_works(self, images: Tensor) -> None:
        if not self(images[[0, -1]]).isfinite().all():
            raise UserError(f"The encoder {self.name} gives NaN or infinite features. Check its weights.")

    def weights_hash(self) -> str:
        return tensors_hash(self.held[0].state_dict().values())

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self.held[0]._apply(*args, **kwargs).float()
        return self
