"""Importing RobustBench, which is optional, and which a fresh install cannot import as it is."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from tta_plugins.errors import UserError


def _resource_filename(module: str, resource: str) -> str:
    return str(Path(sys.modules[module].__file__ or "").parent / resource)


@contextmanager
def robustbench_requirements() -> Iterator[None]:
    """Lend RobustBench two modules that it imports and that a fresh install lacks.

    setuptools 82 dropped `pkg_resources`, and the `pyautoattack` it depends on does not answer to `autoattack`.
    """
    lent: dict[str, ModuleType] = {}
    if find_spec("pkg_resources") is None:
        lent["pkg_resources"] = ModuleType("pkg_resources")
        vars(lent["pkg_resources"])["resource_filename"] = _resource_filename
    if find_spec("autoattack") is None:
        lent |= {name: import_module(f"py{name}") for name in ("autoattack", "autoattack.state")}
    sys.modules.update(lent)
    try:
        yield
    finally:
        for name in lent:
            del sys.modules[name]


def has_robustbench() -> bool:
    return "robustbench" in sys.modules or find_spec("robustbench") is not None


def require_robustbench() -> None:
    if not has_robustbench():
        raise UserError(
            "CIFAR-C, ImageNet-C and robustbench: members need RobustBench: "
            "pip install robustbench==1.1.1 'huggingface_hub<2'"
        )


def robustbench(submodule: str) -> Any:
    """Every import of RobustBench goes through here."""
    if "robustbench" not in sys.modules:
        require_robustbench()
        with warnings.catch_warnings(action="ignore"), robustbench_requirements():  # its and timm's deprecations
            import_module("robustbench")
    return import_module(f"robustbench.{submodule}")
