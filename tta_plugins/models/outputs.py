"""What networks return, as logits: whatever holds them, and whatever the network ends in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.errors import UserError
from tta_plugins.tasks.task import Task

NO_DETECTORS = "Detectors are not supported: the methods here adapt classifiers and semantic segmenters."
_STRIDES = (2, 4, 8, 14, 16, 32, 64, 128)
_OF_A_WRONG_SIZE = RuntimeError, ValueError, AssertionError


@dataclass
class Outputs:
    """What a network's outputs have shown. A member shares this with its copies, such as a method's teacher."""

    are_probabilities: bool = False
    are_log_probabilities: bool = False
    task: Task | None = None  # until it has seen images
    are_multi_label: bool = False
    is_single: bool = False  # whether there is one output, which stands for two classes
    lack_class_axis: bool = False
    padded: dict[tuple[int, ...], list[int]] = field(default_factory=dict)  # by a size that it fails on, one it takes

    def __deepcopy__(self, memo: dict) -> "Outputs":
        return self

    @property
    def have_a_sigmoid_each(self) -> bool:
        return self.is_single or self.are_multi_label


def _has_boxes(outputs: Any) -> bool:
    first = outputs[0] if isinstance(outputs, list | tuple) and outputs else outputs
    return isinstance(first, Mapping) and bool({"boxes", "pred_boxes"} & first.keys())


def main_output(outputs: Any) -> Any:
    """Of what transformers, torchvision's segmenters, and segmentation_models_pytorch with a side head return."""
    if _has_boxes(outputs):
        raise UserError(f"it returns boxes. {NO_DETECTORS}")
    if hasattr(outputs, "masks_queries_logits"):  # Mask2Former and its kin. A query's last class is "no object"
        classes, masks = outputs.class_queries_logits.float().softmax(2)[..., :-1], outputs.masks_queries_logits
        return (torch.einsum("bqc,bqhw->bchw", classes, masks.float().sigmoid()).float() + 1e-12).log()
    if isinstance(outputs, dict) and "out" in outputs:
        return outputs["out"]
    if isinstance(outputs, tuple) and [getattr(each, "ndim", 0) for each in outputs] == [4, 2]:
        return outputs[0]
    return getattr(outputs, "logits", outputs)


def lacks_class_axis(outputs: Any, inputs: Tensor) -> bool:
    """Whether a single output was squeezed."""
    return isinstance(outputs, Tensor) and outputs.shape in (inputs.shape[:1], inputs.shape[:1] + inputs.shape[2:])


def _on_padded(network: nn.Module, inputs: Tensor, size: list[int]) -> Any:
    height, width = inputs.shape[2:]
    padded = F.pad(inputs, (0, size[1] - width, 0, size[0] - height), mode="replicate")
    maps = main_output(network(padded))
    if lacks_class_axis(maps, padded) and maps.dim() == 3:
        return maps[:, :height, :width]
    if not isinstance(maps, Tensor) or maps.dim() != 4 or maps.shape[2:].numel() == 1:
        raise ValueError("padding would change what a classifier sees")
    return F.interpolate(maps, size, mode="bilinear")[..., :height, :width]


def run(network: nn.Module, inputs: Tensor, padded: dict[tuple[int, ...], list[int]]) -> Any:
    """The network's main output. A segmenter that fails on a size gets the next multiple of its stride.

    Args:
        padded: The sizes found so far, which this adds to.
    """
    size = tuple(inputs.shape[2:])
    if size in padded:
        return _on_padded(network, inputs, padded[size])
    try:
        return main_output(network(inputs))
    except _OF_A_WRONG_SIZE as error:
        if isinstance(error, UserError) or "memory" in str(error) or len(size) != 2:
            raise
        for larger in sorted({tuple(-(-side // stride) * stride for side in size) for stride in _STRIDES} - {size}):
            try:
                maps = _on_padded(network, inputs, list(larger))
            except _OF_A_WRONG_SIZE:
                continue
            padded[size] = list(larger)
            return maps
        raise


def are_probabilities(outputs: object) -> bool:
    if not isinstance(outputs, Tensor) or outputs.dim() < 2 or outputs.shape[1] < 2:
        return False
    return bool(outputs.min() >= 0 and (outputs.float().sum(1) - 1).abs().max() < 0.01)


def says_it_is_multi_label(network: nn.Module) -> bool:
    return getattr(getattr(network, "config", None), "problem_type", None) == "multi_label_classification"


def ends_in_sigmoid(outputs: Tensor) -> bool:
    """As the last step of their computation shows."""
    step = outputs.grad_fn
    while step and re.match("View|Reshape|Squeeze|Unsqueeze|Clone|ToCopy|Clamp|Upsample|Slice|Select", step.name()):
        step = step.next_functions[0][0]
    return step is not None and "igmoid" in step.name()
