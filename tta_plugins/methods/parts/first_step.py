"""Checking that an optimizer's first step reaches the weights that it is meant to train."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

NO_GRADIENT = "The model's forward pass may run under no_grad, detach its features, or use reentrant checkpointing."
_TOO_MANY = 1 / 3  # fewer may belong to a side head that does not run


@contextmanager
def checking_first_step(trained: Sequence[Tensor]) -> Iterator[None]:
    unreached = sum(weight.grad is None for weight in trained)
    pushed = [(weight, weight.clone()) for weight in trained if weight.grad is not None and weight.grad.any()]
    yield
    if unreached > _TOO_MANY * len(trained):
        message = f"{unreached} of the {len(trained)} tensors that the method trains got no gradient. {NO_GRADIENT}"
        warnings.warn(message, stacklevel=1)
    stuck = [weight for weight, before in pushed if torch.equal(weight, before)]
    coarse = [weight for weight in stuck if weight.element_size() < 4]
    if len(coarse) > _TOO_MANY * len(pushed) or (stuck and len(stuck) == len(pushed)):
        advice = "Keep the weights in float32, with .float()" if coarse else "Raise the learning rate"
        message = f"The first step was too small to move {len(stuck)} of {len(pushed)} trained tensors. {advice}."
        warnings.warn(message, stacklevel=1)
