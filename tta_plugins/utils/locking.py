"""Letting one thread at a time into an object's methods."""

from collections.abc import Callable
from functools import wraps
from threading import RLock
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

Function = TypeVar("Function", bound=Callable[..., Any])
_LOCKS: WeakKeyDictionary[object, Any] = WeakKeyDictionary()  # outside the objects, which can then be pickled


def one_at_a_time(method: Function) -> Function:
    @wraps(method)
    def locked(self: object, *args: Any, **kwargs: Any) -> Any:
        with _LOCKS.setdefault(self, RLock()):
            return method(self, *args, **kwargs)

    return cast(Function, locked)
