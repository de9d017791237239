"""What happens around every method's constructor, so that none has to remember it."""

import inspect
import warnings
from abc import ABCMeta
from typing import Any

from tta_plugins.methods.parts.optimizer import Optim


def argument_defaults(method: Any) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(method.__init__).parameters.items()}


class Constructed(ABCMeta):
    """Checks the arguments before the constructor, and calls `_finish_construction` after it."""

    def __call__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        bound, defaults = inspect.signature(cls.__init__).bind(None, *args, **kwargs), argument_defaults(cls)
        for name, option in cls.options.items():
            if name in bound.arguments:
                bound.arguments[name] = option.check(bound.arguments[name], name)
                if option.retired and bound.arguments[name] != defaults[name]:
                    warnings.warn(f"{name} ({option.key}) has no effect any more: {option.retired}.", stacklevel=2)
        optim = bound.arguments.get("optim", defaults.get("optim"))
        if cls._takes_one_model and isinstance(optim, Optim) and optim.vit_lr:
            bound.arguments["optim"] = optim.on(bound.args[1])
        method = super().__call__(*bound.args[1:], **bound.kwargs)
        method._finish_construction()
        return method
