"""The hash of a user's code, by which a run of its earlier state is never taken for a current one."""

import ast
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from importlib.util import resolve_name as absolute_name
from pathlib import Path
from types import ModuleType

from tta_plugins.utils.files import fingerprint

_IMPORTED: dict[str, tuple[ModuleType, bytes]] = {}  # each of the user's modules, with the source that it was made from


def users_packages() -> set[str]:
    return {name.partition(".")[0] for name in _IMPORTED}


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
