"""The checks around a method's step, and undoing a step that fails."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from tta_plugins.errors import UserError
from tta_plugins.methods.parts import refusals
from tta_plugins.methods.parts.norm_layers import batch_statistics, statistics_in_use
from tta_plugins.methods.parts.optimizer import Optimizer
from tta_plugins.methods.parts.ownership import Claim
from tta_plugins.methods.parts.state import snapshot
from tta_plugins.models.anatomy import are_probabilities
from tta_plugins.models.member import Member

SMALL_BATCH = 8  # the statistics of fewer images are poor


@contextmanager
def _undone_on_failure(method: nn.Module, networks: list[nn.Module], images: Tensor) -> Iterator[None]:
    state, generator = snapshot(method), torch.get_rng_state()
    try:
        yield
    except Exception as error:
        method.load_state_dict(state)
        torch.set_rng_state(generator)
        for module in method.modules():
            if isinstance(module, Optimizer):
                module.diverged.fill_(False)
        if not isinstance(error, UserError | torch.OutOfMemoryError):
            refusals.explain_failure(networks, images)
        raise


@contextmanager
def _watching_for_probabilities(networks: list[nn.Module]) -> Iterator[None]:
    """A member gives logits. A network that a method was handed directly may not."""
    found: list[bool] = []
    with ExitStack() as hooks:
        for network in networks:
            if not isinstance(network, Member | ScriptModule):
                hook = network.register_forward_hook(lambda _, given, output: found.append(are_probabilities(output)))
                hooks.enter_context(hook)
        yield
    if any(found):
        warnings.warn(
            "A model returns probabilities, and methods take logits. Remove its softmax, or wrap it in "
            "Member(model, gives_probabilities=True).",
            stacklevel=1,
        )


class StepChecks:
    """Undoing needs a copy of the state, so only a new kind of batch gets one."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.kinds_taken: set[tuple] = set()

    @contextmanager
    def around(self, method: nn.Module, networks: list[nn.Module], images: Tensor) -> Iterator[None]:
        self.claim.require_held()
        kind, weight = refusals.kind_of_batch(images), next(method.parameters(), images)
        if (kind, weight.dtype, weight.device) in self.kinds_taken:
            yield
            return
        with _undone_on_failure(method, networks, images), _watching_for_probabilities(networks):
            yield
        if not self.kinds_taken and len(images) < SMALL_BATCH and batch_statistics in statistics_in_use(method):
            warnings.warn(
                f"Batch statistics of {len(images)} image(s) are poor, and often worse than no adaptation. Use larger "
                "batches, or a window (TEST.WINDOW_LENGTH, or adapt(model, name, window=32)), or clesp_plus.",
                stacklevel=1,
            )
        if kind:
            self.kinds_taken.add((kind, weight.dtype, weight.device))
