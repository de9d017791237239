"""Importing what is named at run time."""

import os
import sys
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from tta_plugins.errors import UserError, first_line
from tta_plugins.utils.code_hash import code_hash


def import_object(reference: str) -> Any:
    """Import `module:name`, looking in the working directory too."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    module = reference.partition(":")[0]
    try:
        before = code_hash(module)
        found = resolve_name(reference)
    except (Exception, SystemExit) as error:  # importing runs the user's code, which can fail in any way
        raise UserError(f"Cannot import '{reference}': {type(error).__name__}: {first_line(error)}") from error
    if code_hash(module) != before:
        raise UserError(f"The code of '{reference}' was edited while it was imported. Run the command again.")
    return found


def import_extra(module: str, extra: str, feature: str = "This") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(f'{feature} needs {module}: install our extra, pip install ".[{extra}]".') from error
