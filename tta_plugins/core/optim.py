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
_SCHEDULED = ("lr", "betas", "momentum", "weight_decay")  # what may change while a method runs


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

    def apply_gradients(self, loss: Tensor | None = None, lr_factor: float = 1.0) -> None:
        """Checking the `loss` waits for the device. Without it, a NaN shows in the next predictions."""
        if loss is not None and not loss.isfinite():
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

    def note_settings(self) -> None:
        """So that a loaded state can tell what a scheduler changed from what its user chose."""
        for group in self.param_groups:
            group["as_built"] = {name: group[name] for name in _SCHEDULED if name in group}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """It goes on with the saved rates, unless it was built with others: then they keep that ratio."""
        groups = self.state_dict()["param_groups"]
        for group, saved in zip(groups, state_dict.get("param_groups", ()), strict=False):
            for name, at_first in saved.get("as_built", {}).items():
                own = group["as_built"].get(name)
                if own == at_first:
                    group[name] = saved[name]
                elif name == "lr" and at_first:
                    group[name] = own * saved[name] / at_first
        super().load_state_dict({"state": state_dict["state"], "param_groups": groups})
        for weight, state in self.state.items():  # the fused kernels need each weight's layout in its moments
            moments = {name: value for name, value in state.items() if name != "step" and value is not None}
            state.update({name: torch.empty_like(weight).copy_(value) for name, value in moments.items()})


class Adam(Optimizer, torch.optim.Adam):
    pass


class SGD(Optimizer, torch.optim.SGD):
    pass


@dataclass(frozen=True)
class Optim:
    """An optimizer's settings, as the `OPTIM` keys give them. Methods take one as their argument `optim`.

    Call it with parameters to unfreeze them and get their optimizer, whose `minimise(loss)` takes a step.

    Args:
        method: "Adam", "AdamW" or "SGD".
        lr: The learning rate.
        beta: Adam's first beta. The second is 0.999.
        momentum: Of SGD.
        dampening: Of SGD's momentum.
        nesterov: Whether SGD's momentum is Nesterov's.
        weight_decay: Under AdamW it is decoupled.
        vit_lr: The rate in place of `lr` on a transformer, or 0 for no difference.
    """

    method: str = "Adam"
    lr: float = 1e-3
    beta: float = 0.9
    momentum: float = 0.9
    dampening: float = 0.0
    nesterov: bool = True
    weight_decay: float = 0.0
    vit_lr: float = 0.0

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
        optimizer = self._sgd(groups) if method == "SGD" else self._adam(groups, is_decoupled=method == "AdamW")
        optimizer.note_settings()
        return optimizer

    def _adam(self, groups: list[dict[str, Any]], is_decoupled: bool) -> Optimizer:
        betas = (self.beta, 0.999)
        return Adam(
            groups, betas=betas, weight_decay=self.weight_decay, decoupled_weight_decay=is_decoupled, fused=True
        )

    def _sgd(self, groups: list[dict[str, Any]]) -> Optimizer:
        if self.nesterov and self.dampening:
            raise UserError("OPTIM.DAMPENING needs OPTIM.NESTEROV False.")
        nesterov = self.nesterov and self.momentum > 0
        return SGD(groups, self.lr, self.momentum, self.dampening, self.weight_decay, nesterov)


DATA_SETS_OPTIM = Optim()
"""The default of a method that, as in Marsden and Döbler's configs, takes whatever optimizer its data set names."""
