"""A method's step, captured once as a CUDA graph and replayed. The step has no second implementation."""

import logging
import warnings
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor

from tta_plugins.errors import UserError, first_line
from tta_plugins.methods.base import Method
from tta_plugins.methods.parts.refusals import require_answers

log = logging.getLogger(__name__)
Capture = Callable[[Callable[[], Tensor]], tuple[Callable[[], None], Tensor]]
_WARM_UP_STEPS = 3


def _warm_up(step: Callable[[], Tensor]) -> None:
    """A step that waits for the device cannot be captured. Here it raises while that still does no harm."""
    for _ in range(_WARM_UP_STEPS - 1):
        step()
    before = torch.cuda.get_sync_debug_mode()
    try:
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        step()
    finally:
        torch.cuda.set_sync_debug_mode(before)


def capture_cuda(step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    """A function that replays `step`, and the tensor where each replay leaves its result."""
    usual, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(usual)
    try:
        with torch.cuda.stream(side):
            _warm_up(step)
    finally:
        usual.wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            logits = step()
    except RuntimeError as error:
        # Torch stays on the capturing stream, and its generator and allocator may think that they still capture.
        torch.cuda.set_stream(usual)
        raise UserError(f"The CUDA graph failed: {first_line(error)}. Run with SPEED.CUDA_GRAPH False.") from error
    return graph.replay, logits


class Replay:
    """Stands in for `method.step`. A batch of another shape, such as a short last one, runs eagerly."""

    def __init__(self, method: Method, batch_size: int, capture: Capture = capture_cuda) -> None:
        self.method, self.batch_size, self.capture = method, batch_size, capture
        self.replay: Callable[[], None] | None = None
        self.eager = not method.replayable(batch_size)
        if self.eager:
            log.info("Running without a CUDA graph: at this batch size, the method's step depends on its data.")

    @torch.enable_grad()
    def _adapt(self) -> Tensor:
        return self.method.adapt(self.images).detach()

    def _record(self, images: Tensor) -> None:
        state = deepcopy(self.method.state_dict())
        self.images = images.clone()
        try:
            with torch.random.fork_rng(devices=[images.device] if images.is_cuda else []):
                self.replay, self.logits = self.capture(self._adapt)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            self.eager = True
            log.warning("Running without a CUDA graph: %s", first_line(error))
        finally:
            self.method.load_state_dict(state)  # the warm-up steps learned

    def step(self, images: Tensor) -> Tensor:
        if not self.eager and self.replay is None and len(images) == self.batch_size:
            self._record(images)
        if self.replay is None or images.shape != self.images.shape:
            return self.method.step(images)
        self.images.copy_(images)
        self.replay()
        self.method.check()
        require_answers(self.logits, self.method.networks(), images)
        return self.logits.clone()
