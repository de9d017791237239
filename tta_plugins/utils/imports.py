"""Importing what is named at run time, and hashing a user's code."""

import ast
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions
from importlib.util import cache_from_source, find_spec
from importlib.util import resolve_name as absolute_name
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from tta_plugins.errors import UserError, first_line
from tta_plugins.utils.files import fingerprint

_IMPORTED: dict[str, tuple[ModuleType, bytes]] = {}  # each of the user's modules, with the source that it was made from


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


def users_packages() -> set[str]:
    return {name.partition(".")[0] for name in _IMPORTED}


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


_distributions = cache(packages_distributions)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def _find(name: str) -> ModuleSpec | None:
    """Without importing it or its parents."""
    parent, _, _ = name.rpartition(".")
    if parent:
        package = _find(parent)
        places = package and package.submodule_search_locations
        return PathFinder.find_spec(name, list(places)) if places else None
    return getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)


def _is_installed(spec: ModuleSpec) -> bool:
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or []), ""))
    standard = place.is_relative_to(_STANDARD_LIBRARY) or spec.origin in ("built-in", "frozen")
    return standard or bool({"site-packages", "dist-packages"} & set(place.parts))


def _belongs_with(top: str, root: str) -> bool:
    """Other people's libraries are left out: they are installed, and from another distribution than `root`."""
    if top == "tta_plugins" or not ((spec := _find(top)) and (root_spec := _find(root))):
        return False
    if top == root or not _is_installed(spec):
        return True
    return _is_installed(root_spec) and bool({*_distributions().get(top, ())} & {*_distributions().get(root, ())})


@cache
def _imports(source: bytes, package: str) -> list[str]:
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) and (package or not node.level):
            module = absolute_name("." * node.level + (node.module or ""), package)
            found += [f"{module}.{alias.name}" for alias in node.names]
    return found


def _source(name: str, path: Path) -> bytes:
    """As it was imported, or else as it will be."""
    module, source = _IMPORTED.get(name, (None, b""))
    if name in sys.modules and module is sys.modules[name]:
        return source
    source = path.read_bytes().replace(b"\r\n", b"\n")
    if name in sys.modules:
        _IMPORTED[name] = sys.modules[name], source
    else:  # Python trusts its compiled copy after an edit within the same second
        with suppress(OSError):
            os.unlink(cache_from_source(str(path)))
    return source


def code_hash(module: str) -> str:
    """Of the module and of the user's others that it imports."""
    root, waiting = module.partition(".")[0], [module]
    sources: dict[str, bytes] = {}
    while waiting:
        name = waiting.pop()
        if name in sources or not _belongs_with(name.partition(".")[0], root):
            continue
        sources[name], spec = b"", _find(name)
        if "." in name:
            waiting.append(name.rpartition(".")[0])
        if spec and spec.has_location and spec.origin and Path(spec.origin).is_file():
            sources[name] = _source(name, Path(spec.origin))
            with suppress(SyntaxError, ValueError):  # a compiled module, or a broken one that is never imported
                waiting += _imports(sources[name], spec.parent or "")
    return fingerprint(*(source for _, source in sorted(sources.items())))


def import_extra(module: str, extra: str, feature: str = "This") -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(f'{feature} needs {module}: install our extra, pip install ".[{extra}]".') from error
