"""Methods adapt their networks in place, so a second method on the same modules changes the first."""

import uuid
import warnings
from typing import Any

from torch import nn

from tta_plugins.errors import UserError
from tta_plugins.methods.parts.norm_layers import rule_of

_MARK = "_adapted_by"


def _set_up(module: nn.Module) -> tuple[Any, ...]:
    return rule_of(module), [weight.requires_grad for weight in module.parameters(recurse=False)]


class Claim:
    """On the modules with state inside `method`, as its constructor left them."""

    def __init__(self, method: nn.Module) -> None:
        self.token, self.name = uuid.uuid4().hex, type(method).__name__
        self.modules = [module for module in method.modules() if module._parameters or module._buffers]
        self.set_ups = [_set_up(module) for module in self.modules]
        for module in self.modules:
            vars(module)[_MARK] = (self.token, self.name)

    def require_held(self) -> None:
        marks = [vars(module)[_MARK] for module in self.modules]
        if takers := [name for token, name in marks if token != self.token]:
            message = (
                f"The modules of this {self.name} have since been taken over by a {takers[0]}, which adapts them too. "
                "Give each method its own copy.deepcopy of the models."
            )
            if [_set_up(module) for module in self.modules] != self.set_ups:
                raise UserError(message)
            warnings.warn(message, stacklevel=1)  # set up alike, the two merely share what they learn


def release(module: nn.Module) -> None:
    vars(module).pop(_MARK, None)
