"""Refusing a batch that a method cannot take, and saying why."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tta_plugins.errors import NonFiniteError, UserError, first_line
from tta_plugins.models.anatomy import require_logits

_LARGEST_USUAL = 1000.0
_LEEWAY = 0.25  # resampling overshoots [0, 1] a little
_AS_FLOATS = "Methods take floats in [0, 1]: pass images.float() / 255."


def require_batch(images: object) -> None:
    if not isinstance(images, Tensor):
        raise UserError(f"A method takes one tensor of images, not a {type(images).__name__}. Leave out the labels.")
    if images.dim() == 0 or not images.numel():
        raise UserError("The batch is empty.")


def kind_of_batch(images: Tensor) -> tuple | None:
    """Batches of one kind pass or fail alike. None stands for values so large that they may overflow."""
    low, high = (extreme.item() for extreme in images.detach().aminmax())
    if not math.isfinite(high - low):
        raise NonFiniteError("The batch holds NaN or infinite values. Nothing was learned from it.")
    if images.dtype == torch.uint8:
        warnings.warn(f"The images are uint8. {_AS_FLOATS}", stacklevel=1)
    elif images.dim() == 4 and (low < -_LEEWAY or high > 1 + _LEEWAY):
        warnings.warn(
            "The images are not in the stated range. A method takes them in [0, 1], unless it was made by "
            "adapt(model, name, normalised=(mean, std)) with the mean and std that they were normalised by.",
            stacklevel=1,
        )
    return (images.shape, images.dtype, images.device) if max(-low, high) < _LARGEST_USUAL else None


def require_floats(images: Tensor) -> None:
    if not images.is_floating_point():
        raise UserError(f"The images are {images.dtype}. {_AS_FLOATS}")


@torch.no_grad()
def explain_failure(networks: Iterable[nn.Module], images: Tensor) -> None:
    """Raise `UserError` if the images or the networks are why a step failed."""
    require_floats(images)
    for network in networks:
        name, weight = getattr(network, "name", type(network).__name__), next(network.parameters(), images)
        try:
            outputs = network(images)
        except (RuntimeError, AssertionError, ValueError, TypeError, IndexError) as error:
            if (weight.dtype, weight.device) != (images.dtype, images.device):
                raise UserError(
                    f"{name} is {weight.dtype} on {weight.device}, and the images are {images.dtype} on "
                    f"{images.device}. Convert one to the other with .to(...)."
                ) from error
            raise UserError(f"{name} fails on images of shape {tuple(images.shape)}: {first_line(error)}") from error
        require_logits(name, outputs)


@contextmanager
def explaining_failure(networks: Iterable[nn.Module], images: Tensor) -> Iterator[None]:
    try:
        yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except Exception:
        explain_failure(networks, images)
        raise


def require_answers(logits: Tensor, networks: Iterable[nn.Module], images: Tensor) -> None:
    if logits.dim() < 2 or logits.shape[-1] < 2:
        explain_failure(networks, images)
    if not logits.isfinite().all():
        raise NonFiniteError("The predictions became NaN or infinite. Check the weights, and try a lower OPTIM.LR.")
