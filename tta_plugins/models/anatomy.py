"""Any network, from outside: finding its head, its top layers and its kind, and copying it."""

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tta_plugins.errors import UserError, explaining

# As torchvision, timm and transformers name a ResNet's last stage, and a ViT's last three blocks and final norm.
_TOP_LAYER = re.compile(
    r"(.+\.)?(layer4|resnet\.encoder\.stages\.3)"
    r"|(.+\.)?(blocks\.|encoder_layer_|encoder\.layer\.|(vit|deit|beit|dinov2)\.layers\.)(9|10|11)"
    r"|(network\.)?norm|(.+\.)?encoder\.ln|(.+\.)?(vit|deit|beit|beit\.pooler|dinov2)\.layernorm"
    r"|(.+\.)?image_tower\..+\.(resblocks|layers)\.(9|10|11)"
)


def top_layers(network: nn.Module) -> list[str]:
    """The names of the modules that SAR and DeYO leave alone, with all that is inside them."""
    return [name for name, _ in network.named_modules() if _TOP_LAYER.fullmatch(name)]


def is_transformer(network: nn.Module) -> bool:
    layers = list(network.modules())
    has_attention = any("Attention" in type(layer).__name__ for layer in layers)
    return has_attention and any(isinstance(layer, nn.LayerNorm) for layer in layers)


def vit_blocks(network: nn.Module) -> list[tuple[nn.Module, nn.LayerNorm]]:
    """Each block with its first norm, as timm, torchvision and transformers name it. None without a class token."""
    if not any(name.endswith(("cls_token", "class_token")) for name, _ in network.named_parameters()):
        return []
    return [
        (block, norm)
        for block in network.modules()
        for name, norm in block.named_children()
        if name in ("norm1", "ln_1", "layernorm_before") and isinstance(norm, nn.LayerNorm)
    ]


@torch.no_grad()
def head_name(network: nn.Module, inputs: Tensor) -> str:
    """The innermost module with parameters whose output is the network's. Names and order can mislead; this cannot."""
    outputs: dict[str, Tensor] = {}

    def keep(name: str, output: object) -> None:
        if isinstance(output, Tensor) and output.dim() > 1 and output.shape[2:].numel() == 1:
            outputs[name] = output.flatten(1).clone()

    hooks = [
        module.register_forward_hook(lambda _, given, output, name=name: keep(name, output))
        for name, module in network.named_modules()
        if name and [*module.parameters(), *module.buffers()]
    ]
    try:
        logits = network(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    logits = getattr(logits, "logits", logits)
    for ending in (lambda output: output, lambda output: output.softmax(1), lambda output: output.log_softmax(1)):
        for name, output in outputs.items():
            if torch.equal(ending(output), logits):
                return name
    raise UserError(f"No layer of {type(network).__name__} gives its logits. Name one: Member(network, head=NAME).")


def class_names(network: nn.Module) -> list[str]:
    """As transformers and timm state them, or in an attribute `class_names` or `classes`."""
    by_number = getattr(getattr(network, "config", None), "id2label", None) or {}
    stated = (
        [by_number[number] for number in sorted(by_number) if by_number[number] != f"LABEL_{number}"],
        getattr(network, "pretrained_cfg", {}).get("label_names"),
        getattr(network, "class_names", None),
        getattr(network, "classes", None),
    )
    return next(([str(name) for name in names] for names in stated if isinstance(names, list | tuple) and names), [])


Model = TypeVar("Model", bound=nn.Module)


class _CopyingResults(TorchFunctionMode):
    """Pruning, weight_norm and caches keep results of a computation, which deepcopy refuses."""

    def __torch_function__(self, func: Callable, types: Any, args: Sequence = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_of(network: Model, shared: Iterable[object] = ()) -> Model:
    """What is `shared` is not copied."""
    failure = explaining(f"{type(network).__name__} cannot be copied with copy.deepcopy", TypeError, RuntimeError)
    with failure, _CopyingResults(), torch.no_grad():  # or a scripted network's copy would hang on to the original
        return deepcopy(network, {id(item): item for item in shared})


class _NeverCached(dict):
    def __contains__(self, key: object) -> bool:
        return False


def cache_attention_biases(network: nn.Module, cached: bool) -> None:
    """In eval mode LeViT and its kin keep them from the first pass on, with that pass's graph and weights."""
    for layer in network.modules():
        if "attention_bias_cache" in vars(layer):
            vars(layer)["attention_bias_cache"] = {} if cached else _NeverCached()


def _has_weights(layer: nn.Module) -> bool:
    return any(weight is not None for weight in layer._parameters.values())


@torch.no_grad()
def require_independent(copy: nn.Module, images: Tensor) -> None:
    """A closure is not copied, so a `forward` that is one goes on calling the original's layers."""
    ran, thread = set(), threading.get_ident()

    def note(layer: nn.Module, inputs: object) -> None:
        if threading.get_ident() == thread and _has_weights(layer):
            ran.add(layer)

    with nn.modules.module.register_module_forward_pre_hook(note):
        copy(images)
    own = set(filter(_has_weights, copy.modules()))
    if ran - own and own - ran:
        raise UserError(
            "A copy of this model still runs the layers of the original, so adapting the copy would not work. Its "
            "forward is probably a lambda or a nested function: make it a method, or a functools.partial."
        )
