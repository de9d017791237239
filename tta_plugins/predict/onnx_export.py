"""An export as ONNX, checked in ONNX Runtime before it is kept."""

import logging
import warnings
from contextlib import suppress
from pathlib import Path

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


@torch.no_grad()
def write_onnx(plain: nn.Module, example: Tensor, path: Path) -> str:
    """`example` is a batch as the export takes it. Returns what was checked, in words."""
    model, example = _MainOutput(plain).eval(), example[[0, -1]].contiguous()
    trials, sizes = [example[:1], example[[0, 1, 0]]], {}
    with suppress(RuntimeError, AssertionError, ValueError):  # a transformer may take one size alone
        model(larger := F.interpolate(example, (example.shape[2] + _LARGER_BY, example.shape[3] + 2 * _LARGER_BY)))
        trials, sizes = [*trials, larger], {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    names = {"input_names": ["images"], "output_names": ["scores"]}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with (
        replacing(path) as scratch,
        explaining(f"{path} is not written", Exception),
        warnings.catch_warnings(action="ignore"),
    ):
        free = ({0: torch.export.Dim.DYNAMIC} | sizes,)
        torch.onnx.export(model, (example,), scratch, dynamic_shapes=free, external_data=False, verbose=False, **names)  # type: ignore[arg-type]
        session = import_extra("onnxruntime", "onnx").InferenceSession(scratch, providers=["CPUExecutionProvider"])
        for batch in trials:
            ours, (theirs,) = model(batch).numpy(), session.run(None, {"images": batch.numpy()})
            if not np.allclose(theirs, ours, rtol=0, atol=_TOLERANCE * max(1, np.ptp(ours))):
                raise UserError(f"on a batch of shape {tuple(batch.shape)}, ONNX Runtime answers otherwise than torch.")
    free_axes = "Its batch and image size are free" if sizes else "Its batch size is free, and its image size fixed"
    return f"{free_axes}. ONNX Runtime gave torch's answers on {len(trials)} other shapes."
