"""The optimizers of `torch.optim`, set up from the `OPTIM` keys, with a step that takes a loss."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.errors import NonFiniteError, UserError, choose
from tta_plugins.models.anatomy import is_transformer

_NO_GRADIENT = "The model's forward pass may run under no_grad, detach its features, or use reentrant checkpointing."


def without_autocast(like: Tensor) -> AbstractContextManager:
    """For the sums and solves that need float32."""
    return torch.autocast(like.device.type, enabled=False)


class Optimizer(torch.optim.Optimizer):
    @property
    def trained(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def minimise(self, loss: Tensor, lr_factor: float = 1.0) -> None:
        """Take one step."""
        self.backward(loss)
        self.apply_gradients(loss, lr_factor)

    def backward(self, loss: Tensor) -> None:
        """Leave the gradient of `loss`, and no other, on the trained parameters."""
        self.zero_grad()
        self.accumulate(loss)

    def accumulate(self, loss: Tensor) -> None:
        """Add the gradient of one part of a loss, which frees that part's graph."""
        if not loss.requires_grad:
            raise UserError(f"No gradient reaches the weights that the method trains. {_NO_GRADIENT}")
        with without_autocast(loss):
            loss.backward()

    def apply_gradients(self, loss: Tensor, lr_factor: float = 1.0) -> None:
        if not loss.isfinite():
            raise NonFiniteError("The loss became NaN or infinite. Check the images, and try a lower OPTIM.LR.")
        unreached, count = sum(weight.grad is None for weight in self.trained), len(self.trained)
        if unreached >= count / 2:  # fewer may belong to a side head that does not run
            raise UserError(f"{unreached} of the {count} trained tensors got no gradient. {_NO_GRADIENT}")
        rates = [group["lr"] for group in self.param_groups]
        for group in self.param_groups:
            group["lr"] *= lr_factor
        self.step()
        for group, rate in zip(self.param_groups, rates, strict=True):
            group["lr"] = rate
        self.zero_grad()
        torch.clear_autocast_cache()  # it holds low-precision copies of the old weights

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The rates stay this optimizer's own."""
        super().load_state_dict(self.state_dict() | {"state": state_dict["state"]})
        for weight, state in self.state.items():  # the fused kernels need each weight's layout in its moments
            moments = {name: value for name, value in state.items() if name != "step" and value is not None}
            state.update({name: torch.empty_like(weight).copy_(value) for name, value in moments.items()})


class Adam(Optimizer, torch.optim.Adam):
    pass


class SGD(Optimizer, torch.optim.SGD):
    pass


@dataclass(frozen=True)
class Optim:
    """The `OPTIM` keys. Call it with parameters to unfreeze them and get their optimizer."""

    method: str = "Adam"
    lr: float = 1e-3
    beta: float = 0.9
    momentum: float = 0.9
    dampening: float = 0.0
    nesterov: bool = True
    weight_decay: float = 0.0
    vit_lr: float = 0.0  # in place of `lr` on a transformer; 0 for no difference

    def on(self, model: nn.Module) -> "Optim":
        return replace(self, lr=self.vit_lr) if self.vit_lr and is_transformer(model) else self

    def __call__(self, parameters: Iterable[nn.Parameter], rates: Mapping[Any, float] = {}) -> Optimizer:
        """`rates` gives some of the parameters learning rates of their own."""
        method = choose("optimizer", self.method, ("Adam", "AdamW", "SGD"))
        trained = [parameter.requires_grad_(True) for parameter in dict.fromkeys(parameters)]
        if not trained:
            raise UserError("The model has none of the parameters that this method trains.")
        if any(parameter.element_size() < 4 for parameter in trained):
            raise UserError(
                "A step is too small to move 16-bit weights. Keep them in float32, with .float(), and for speed call "
                "the method under torch.autocast(device, torch.bfloat16)."
            )
        by_rate = itertools.groupby(trained, lambda parameter: rates.get(parameter, self.lr))
        groups = [{"params": list(group), "lr": rate} for rate, group in by_rate]
        if method != "SGD":
            decay: dict[str, Any] = dict(weight_decay=self.weight_decay, decoupled_weight_decay=method == "AdamW")
            return Adam(groups, betas=(self.beta, 0.999), fused=True, **decay)
        if self.nesterov and self.dampening:
            raise UserError("OPTIM.DAMPENING needs OPTIM.NESTEROV False.")
        nesterov = self.nesterov and self.momentum > 0
        return SGD(groups, self.lr, self.momentum, self.dampening, self.weight_decay, nesterov)


DATA_SETS_OPTIM = Optim()
"""The default of a method that, as in Marsden and Döbler's configs, takes whatever optimizer its data set names."""
