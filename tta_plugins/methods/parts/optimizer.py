"""Torch's fused optimizers with their state in buffers, so that `state_dict`, `reset` and `.to` cover it."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from tta_plugins.errors import NonFiniteError, UserError, choose
from tta_plugins.methods.parts.first_step import NO_GRADIENT, checking_first_step
from tta_plugins.methods.parts.precision import without_autocast
from tta_plugins.models.anatomy import is_transformer

# Devices whose kernels skip a step by themselves, with no wait. On MPS, those of older torch do not.
HEED_FOUND_INF = ("cpu", "cuda", "meta")


@dataclass(frozen=True)
class Optim:
    """The `OPTIM` keys. Call it with parameters to get their optimizer."""

    method: str = "Adam"
    lr: float = 1e-3
    beta: float = 0.9
    momentum: float = 0.9
    dampening: float = 0.0
    nesterov: bool = True
    weight_decay: float = 0.0
    vit_lr: float = 0.0  # in place of `lr` on a transformer; 0 for no difference

    def __call__(self, parameters: Iterable[nn.Parameter], rates: Mapping[Any, float] = {}) -> "Optimizer":
        """`rates` gives some of the parameters learning rates of their own."""
        return Optimizer(parameters, self, rates)

    def on(self, model: nn.Module) -> "Optim":
        return replace(self, lr=self.vit_lr) if self.vit_lr and is_transformer(model) else self


class Optimizer(nn.Module):
    diverged: Tensor

    def __init__(self, parameters: Iterable[nn.Parameter], settings: Optim, rates: Mapping[Any, float] = {}) -> None:
        super().__init__()
        self.settings, self.has_stepped, self.steps_taken = settings, False, 0
        self.method = choose("optimizer", settings.method, ("Adam", "AdamW", "SGD"))
        if self.method == "SGD" and settings.nesterov and settings.dampening:
            raise UserError("OPTIM.DAMPENING needs OPTIM.NESTEROV False.")
        self.trained = [parameter.requires_grad_(True) for parameter in dict.fromkeys(parameters)]
        self.own_rates = [rates.get(parameter) for parameter in self.trained]
        if not self.trained:
            raise UserError("The model has none of the parameters that this method trains.")
        if self.method != "SGD" and self.trained[0].dtype == torch.float16:
            warnings.warn(
                "Adam's state underflows in float16. Keep the weights in float32, with .float().", stacklevel=1
            )
        for index, parameter in enumerate(self.trained):
            self.register_buffer(f"steps{index}", torch.zeros((), device=parameter.device))
            self.register_buffer(f"first{index}", torch.zeros_like(parameter))
            if self.method != "SGD":
                self.register_buffer(f"second{index}", torch.zeros_like(parameter))
        # Outside the state, so that no reset can hide it.
        self.register_buffer("diverged", torch.tensor(False, device=self.trained[0].device), persistent=False)

    def backward(self, loss: Tensor) -> None:
        """Leave the gradient of `loss`, and no other, on the trained parameters."""
        self.zero_grad()
        self.accumulate(loss)

    def accumulate(self, loss: Tensor) -> None:
        """Add the gradient of one part of a loss, which frees that part's graph."""
        if not loss.requires_grad:
            raise UserError(f"No gradient reaches the weights that the method trains. {NO_GRADIENT}")
        with without_autocast(loss):
            loss.backward()

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.trained:
            parameter.grad = None

    def minimise(self, loss: Tensor, when: Tensor | None = None, lr_factor: float = 1.0) -> None:
        """Take one step. If the boolean `when` is false, neither the weights nor the momentum move."""
        self.backward(loss)
        self.apply_gradients(loss, when, lr_factor)

    @torch.no_grad()
    def apply_gradients(self, loss: Tensor, when: Tensor | None = None, lr_factor: float = 1.0) -> None:
        finite = loss.isfinite()
        self.diverged.logical_or_(~finite)
        skip = (~(finite if when is None else finite & when)).float()
        if skip.device.type not in HEED_FOUND_INF and skip:
            self.zero_grad()
        self.steps_taken += not skip.is_meta and not skip
        reached = [index for index, parameter in enumerate(self.trained) if parameter.grad is not None]
        step = self._sgd if self.method == "SGD" else self._adam
        with self._first_step_checked(skip, lr_factor):
            for rate in dict.fromkeys(self.own_rates[index] for index in reached):
                group = [index for index in reached if self.own_rates[index] == rate]
                step(group, (self.settings.lr if rate is None else rate) * lr_factor, skip)
        self.zero_grad()
        torch.clear_autocast_cache()  # it holds low-precision copies of the old weights

    def _first_step_checked(self, skip: Tensor, lr_factor: float) -> AbstractContextManager:
        cannot_wait = skip.is_meta or (skip.is_cuda and torch.cuda.is_current_stream_capturing())
        if self.has_stepped or cannot_wait or not self.settings.lr * lr_factor or skip:
            return nullcontext()
        self.has_stepped = True
        return checking_first_step(self.trained)

    def _state(self, kind: str, reached: list[int]) -> list:
        return [self._buffers[f"{kind}{index}"] for index in reached]

    def _common(self, reached: list[int], lr: float, skip: Tensor) -> tuple[list, list, dict]:
        """The weights, their gradients, and the arguments that both of torch's functions take."""
        weights = [self.trained[index] for index in reached]
        shared = dict(lr=lr, weight_decay=self.settings.weight_decay, fused=True, found_inf=skip, maximize=False)
        return weights, [weight.grad for weight in weights], shared

    def _sgd(self, reached: list[int], lr: float, skip: Tensor) -> None:
        weights, gradients, shared = self._common(reached, lr, skip)
        chosen, steps = self.settings, self._state("steps", reached)[0]
        # As in torch.optim.SGD, the first gradient is not dampened.
        dampening = chosen.dampening if chosen.dampening and steps > 0 else 0.0
        shared |= dict(momentum=chosen.momentum, dampening=dampening, nesterov=chosen.nesterov and chosen.momentum > 0)
        sgd(weights, gradients, self._state("first", reached), **shared)
        steps.add_(1 - skip)

    def _adam(self, reached: list[int], lr: float, skip: Tensor) -> None:
        weights, gradients, shared = self._common(reached, lr, skip)
        first, second, steps = (self._state(kind, reached) for kind in ("first", "second", "steps"))
        shared |= dict(beta1=self.settings.beta, beta2=0.999, eps=1e-8, amsgrad=False)
        adam(weights, gradients, first, second, [], steps, decoupled_weight_decay=self.method == "AdamW", **shared)

    def check(self) -> None:
        if self.diverged:
            self.diverged.fill_(False)
            raise NonFiniteError("The loss became NaN or infinite. Check the images, and try a lower OPTIM.LR.")
