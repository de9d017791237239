"""A user's models and batches, as the members and the images in [0, 1] that methods take."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core import checks
from tta_plugins.core.export import ordinary_copy
from tta_plugins.core.method import Method
from tta_plugins.errors import UserError
from tta_plugins.models.member import Member, for_unit_range
from tta_plugins.models.zero_shot import zero_shot_members

Models = nn.Module | Iterable[nn.Module]
SetUp = dict[str, Tensor]
Normalisation = tuple[Sequence[float] | float | Tensor, Sequence[float] | float | Tensor]


def are_several(models: Models) -> bool:
    return isinstance(models, nn.ModuleList) or (isinstance(models, Iterable) and not isinstance(models, nn.Module))


def as_list(models: Any) -> list[nn.Module]:
    listed = list(models) if are_several(models) else [models]
    if not listed:
        raise UserError("There must be at least one model.")
    return listed


def _mean_and_std(normalised: Normalisation | None) -> tuple[list[float], list[float]]:
    try:
        mean, std = (torch.as_tensor(part, dtype=torch.float32).flatten() for part in normalised or (0.0, 1.0))
        mean, std = torch.broadcast_tensors(mean, std)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"normalised must be (mean, std), as numbers or one per channel; not {normalised}.") from error
    if not (len(std) and (std > 0).all() and (mean + std).isfinite().all()):
        raise UserError(f"normalised needs a finite mean, and a std above 0; not {normalised}.")
    return for_unit_range(mean.tolist(), std.tolist())


def copy_as_member(model: nn.Module, normalised: Normalisation | None) -> Member:
    if not isinstance(model, nn.Module) or any(isinstance(part, Method) for part in model.modules()):
        raise UserError(f"A model must be a torch.nn.Module; not a {type(model).__name__}.")
    copy: Any = ordinary_copy(model)
    if any(weight.is_floating_point() and weight.element_size() < 4 for weight in copy.parameters()):
        copy.float()  # in 16 bits, a step is too small to change a weight
    member = Member(copy, *_mean_and_std(normalised)).beside_network()
    if copy in zero_shot_members(copy):  # it expects [0, 1], and must take what the other models do
        copy.mean, copy.std = (copy.mean - member.mean) / member.std, copy.std / member.std
    return member


def images_and_labels(batch: Any) -> Sequence[Any]:
    """Of a batch as the loaders of torch and of Hugging Face give it. The labels may be missing."""
    if isinstance(batch, Mapping):
        pictures = [value for value in batch.values() if isinstance(value, Tensor) and value.dim() == 4]
        if "pixel_values" not in batch and len(pictures) != 1:
            raise UserError(f"A batch has the keys {', '.join(map(str, batch))}. Put its images under pixel_values.")
        labels = [batch[key] for key in ("labels", "label") if key in batch]
        return [batch["pixel_values"] if "pixel_values" in batch else pictures[0], *labels]
    return batch if isinstance(batch, list | tuple) and batch else [batch]


def in_unit_range(batch: Tensor, member: Member, is_first: bool) -> Tensor:
    """Undo the user's normalisation, which the member does again. It refuses only what it cannot undo."""
    mean, std = member.mean, member.std
    checks.require_floats(batch)
    if batch.dim() != 4 or len(mean) not in (1, batch.shape[1]):
        raise UserError(f"A batch is (images, channels, height, width), not {tuple(batch.shape)}.")
    checks.require_device(batch, mean.device)
    if is_first and (mean / std).min() > 0.5 and 0 <= batch.min() < 0.02 and 0.98 < batch.max() <= 1:
        raise UserError("The images fill the range from 0 to 1, though `normalised` says that they are normalised.")
    return batch.detach().to(mean.dtype) * std + mean


def set_up_of(model: nn.Module) -> SetUp:
    """An empty tensor like each of the model's own."""
    tensors = (*model.named_parameters(), *model.named_buffers())
    return {name: torch.empty(0, dtype=t.dtype, requires_grad=t.requires_grad) for name, t in tensors}


def as_given(adapted: nn.Module, given: SetUp) -> nn.Module:
    """`adapted`, with the types and the frozen parameters of the user's own model."""
    for name, tensor in (*adapted.named_parameters(), *adapted.named_buffers()):
        if name in given:
            tensor.data = tensor.data.to(given[name].dtype)
            tensor.requires_grad_(given[name].requires_grad)
    return adapted
