"""`distil`: from unlabelled images to one ordinary module."""

import math
import operator
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core import checks
from tta_plugins.core.export import with_statistics
from tta_plugins.core.kept import image_keys
from tta_plugins.core.norm import batch_norms
from tta_plugins.core.optim import Optim
from tta_plugins.core.sample import Sample, are_typical
from tta_plugins.declarations import Option
from tta_plugins.errors import UserError
from tta_plugins.library import inputs
from tta_plugins.methods.clesp_distil import CLESPDistil
from tta_plugins.models.member import Member
from tta_plugins.utils.console import progress

BATCH = 64
HELD_OUT_EVERY, MOST_HELD_OUT = 10, 256  # images that the student never learns from, to judge it by


def _images(batches: Iterable[Any], student: Member, title: str) -> Iterator[Tensor]:
    """In batches of `BATCH` and one size, whatever those of the user are."""
    waiting: dict[torch.Size, Tensor] = {}
    with progress(operator.length_hint(batches) or None, desc=title, unit="batch") as bar:
        for batch in batches:
            given = inputs.images_and_labels(batch)[0]
            checks.require_floats(given)
            images = inputs.in_unit_range(given.to(student.mean.device), student, is_first=not waiting)
            checks.require_images(images)
            size = images.shape[1:]
            waiting[size] = torch.cat([waiting.get(size, images[:0]), images])
            while len(waiting[size]) >= BATCH:
                yield waiting[size][:BATCH]
                waiting[size] = waiting[size][BATCH:]
            bar.update()
    yield from filter(len, waiting.values())


def _learn_for_an_epoch(
    method: CLESPDistil, stream: Iterator[Tensor], usual: Tensor, held_out: dict[str, Tensor]
) -> None:
    for batch in stream:
        images = batch[are_typical(batch, usual)]
        if not len(images):
            continue
        targets, keys = method.targets(images), image_keys(images)
        for key, image in zip(keys, images, strict=True):
            if int(key, 16) % HELD_OUT_EVERY == 0 and len(held_out) < MOST_HELD_OUT:
                held_out[key] = image.clone()
        others = [place for place, key in enumerate(keys) if key not in held_out]
        if len(others) >= BATCH // 4:  # fewer would spoil the statistics
            method.learn(images[others], targets[others])


@torch.no_grad()
def _is_better(taught: nn.Module, unadapted: nn.Module, method: CLESPDistil, held_out: Iterable[Tensor]) -> bool:
    """By over two standard errors, in the teacher's probability of the class that each predicts."""
    teacher = [(image[None], method.targets(image[None])[0].exp()) for image in held_out]
    gains = torch.stack([probs[taught(x).argmax()] - probs[unadapted(x).argmax()] for x, probs in teacher])
    return bool(gains.mean() > 2 * gains.std() / len(gains) ** 0.5)


def distil(
    models: inputs.Models,
    batches: Iterable[Any],
    student: int | nn.Module = 0,
    *,
    normalised: inputs.Normalisation | None = None,
    epochs: int = 5,
    lr: float = 1e-3,
    flip: bool = False,
    encoder: str | nn.Module = "",
) -> nn.Module:
    """Teach one classifier the answers of CLESP+, without labels, so that it keeps the gain at one pass per image.

    Args:
        models: One classifier or a list, on which CLESP+ runs as the teacher. They are left as they are.
        batches: Images as the models take them, with or without labels. It is read once per epoch.
        student: A place in `models`, or any classifier that takes the same batches.
        normalised: The (mean, std) by which the batches are already normalised. Without it they are in [0, 1].
        epochs: How often the student goes over the batches.
        lr: Adam's learning rate, for all of the student's weights.
        flip: Whether a mirror image keeps its class, so that it can be learned from too.
        encoder: A frozen network that helps the teacher, as `adapt` takes it. The student does not need it.

    Returns:
        A copy of the student. If held-out images do not show it to be better, it is unchanged, with a warning, and
        its attribute `exported_as` is "source" in place of "adapted".
    """
    if not isinstance(batches, Iterable) or isinstance(batches, Iterator | Tensor):
        raise UserError("batches must be readable again and again: a DataLoader, a list, or images.split(64).")
    epochs, lr = Option("epochs", low=1).check(epochs, "epochs"), Option("lr", above=0).check(lr, "lr")
    originals = inputs.as_list(models)
    if isinstance(student, int) and not -len(originals) <= student < len(originals):
        raise UserError(f"student must be a module, or a number from 0 to {len(originals) - 1}; not {student}.")
    given = originals[student] if isinstance(student, int) else student
    with torch.inference_mode(False), torch.enable_grad():
        learner, unadapted = (inputs.copy_as_member(given, normalised) for _ in range(2))
        teachers = [inputs.copy_as_member(model, normalised) for model in originals]
        sample, seen = Sample(), 0
        for images in _images(batches, learner, "distil, a first look"):
            sample.add(images, seen, math.inf)
            seen += len(images)
        if not seen:
            raise UserError("0 images are too few to distil from.")
        usual = sample.typical(learner.mean)
        task, _ = checks.try_networks([learner, unadapted, *teachers], usual)
        task.require_method(CLESPDistil, "distil")
        method = CLESPDistil([learner], Optim(lr=lr), flip=flip, teachers=teachers, encoder=encoder)
        method.prepare(usual)
        held_out: dict[str, Tensor] = {}
        for epoch in range(1, epochs + 1):
            stream = _images(batches, learner, f"distil, epoch {epoch} of {epochs}")
            _learn_for_an_epoch(method, stream, usual, held_out)
        if not method.steps or len(held_out) < 2:
            raise UserError(f"{len(method.answers)} different images are too few to distil from. Give some hundreds.")
        (average,) = method.networks()
        layers = [name for name, layer in average.named_modules() if layer in batch_norms(average)]
        taught = with_statistics(average, usual, dict.fromkeys(layers, 1.0))  # of the whole stream, not of its end
        is_better = _is_better(taught, unadapted, method, held_out.values())
        network = (taught if is_better else unadapted).get_submodule("network")
        vars(network)["exported_as"] = "adapted" if is_better else "source"
        if not is_better:
            warnings.warn(
                f"On {len(held_out)} held-out images the student is not clearly closer to its teacher than it was, so "
                "it comes back unchanged. If the images are shifted, give more of them, shuffled, or a lower lr.",
                stacklevel=2,
            )
        return inputs.as_given(network, inputs.set_up_of(given))
