"""An export as ONNX, checked in ONNX Runtime before it is kept."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.errors import UserError, explaining
from tta_plugins.models.outputs import main_output
from tta_plugins.utils.files import replacing
from tta_plugins.utils.imports import import_extra

_TOLERANCE = 1e-3  # of the outputs' range
_LARGER_BY = 32  # pixels, so that a multiple of the stride stays one


def require_onnx() -> None:
    for module in ("onnxscript", "onnxruntime"):
        import_extra(module, "onnx", "--export FILE.onnx")


class _MainOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return main_output(self.model(images))


def _write_checked(model: nn.Module, example: Tensor, trials: list[Tensor], path: Path) -> None:
    """The axes along which the `trials` differ from the example are left free."""
    free = {axis: torch.export.Dim.DYNAMIC for axis in (0, 2, 3) if trials[-1].shape[axis] != example.shape[axis]}
    options: dict[str, Any] = dict(input_names=["images"], output_names=["scores"], external_data=False, verbose=False)
    with replacing(path) as scratch, explaining(f"{path} is not written", Exception):
        torch.onnx.export(model, (example,), scratch, dynamic_shapes=(free,), **options)
        runtime = import_extra("onnxruntime", "onnx")
        runtime.set_default_logger_severity(4)
        session = runtime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        for batch in trials:
            ours, (theirs,) = model(batch).numpy(), session.run(None, {"images": batch.numpy()})
            if not np.allclose(theirs, ours, rtol=0, atol=_TOLERANCE * max(1, np.ptp(ours))):
                raise UserError(f"on a batch of shape {tuple(batch.shape)}, ONNX Runtime answers otherwise than torch.")


@torch.no_grad()
def write_onnx(plain: nn.Module, example: Tensor, path: Path) -> str:
    """`example` is a batch as the export takes it. Returns what was checked, in words."""
    model, (height, width) = _MainOutput(plain).eval(), example.shape[2:]
    example, trials = example[[0, -1]].contiguous(), [example[:1].contiguous(), example[[0, -1, 0]].contiguous()]
    larger = F.interpolate(trials[-1], (height + _LARGER_BY, width + 2 * _LARGER_BY))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        try:
            _write_checked(model, example, [*trials, larger], path)
            size = "and image size are free"
        except UserError:  # as with a transformer of one size, or pooling to a grid
            _write_checked(model, example, trials, path)
            size = f"size is free. Its images are {width} x {height}, as this network does not export for others"
    return f"Its batch {size}. ONNX Runtime gave torch's answers."
