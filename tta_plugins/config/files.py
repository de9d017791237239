"""Config files and overrides, read into flat `KEY -> text` layers. Types come later, from the defaults."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from tta_plugins.catalogue import BUILT_IN, TITLES
from tta_plugins.errors import UserError
from tta_plugins.migrate.configs import upgraded_config
from tta_plugins.utils.files import user_path

MOST_CHARACTERS, MOST_VALUES, MOST_DEPTH = 2_000_000, 100_000, 20


def require_within_limits(text: str) -> None:
    """Raise `yaml.YAMLError` past a limit. An alias counts as all that it stands for, and nothing is built."""
    if len(text) > MOST_CHARACTERS:
        raise yaml.MarkedYAMLError(problem=f"the limit is {MOST_CHARACTERS:,} characters")
    anchors: dict[str | None, tuple[int, int, int]] = {}  # the values, characters and depth of each
    unclosed: list[list] = []  # of each open list or mapping: its anchor, the totals before it, and its depth so far
    values = characters = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        size = (0, 0, 0)
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            unclosed.append([event.anchor, values, characters, 0])
            size = (1, 0, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before, depth = unclosed.pop()
            anchors[anchor] = (values - values_before, characters - characters_before, depth + 1)
            size = (0, 0, depth + 1)
        elif isinstance(event, yaml.ScalarEvent):
            size = anchors[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                problem = f"the alias *{event.anchor} is undefined, or is inside itself"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
            size = anchors[event.anchor]
        values, characters = values + size[0], characters + size[1]
        if unclosed:
            unclosed[-1][3] = max(unclosed[-1][3], size[2])
        if values > MOST_VALUES or characters > MOST_CHARACTERS or len(unclosed) + size[2] > MOST_DEPTH:
            problem = (
                f"the limit is {MOST_VALUES:,} values and {MOST_CHARACTERS:,} characters, nested {MOST_DEPTH} deep, "
                "with aliases counted in full"
            )
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


Layer = dict[str, Any]


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text, since YAML's own guesses make `no` false, `010` eight and `1e-3` a string."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value).upper() in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value).upper())
        return super().construct_mapping(node, deep)


@lru_cache  # a sweep reads the same files for each of its runs
def parse_yaml(text: str, origin: str) -> Any:
    """The result is shared, and must not be changed."""
    try:
        require_within_limits(text)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " (YAML needs spaces, not tabs)" if "'\\t'" in str(error.problem) else ""
        raise UserError(f"{origin}{line}: {error.problem}{hint}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not UTF-8 YAML text: {error}") from error


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if len(text) > MOST_CHARACTERS:
        raise UserError(f"{path}: the limit is {MOST_CHARACTERS:,} characters.")
    return text.replace("\N{NO-BREAK SPACE}", " ")  # text copied from a web page is often indented with those


def read_mapping(path: Path) -> dict[str, Any]:
    content = parse_yaml(read_text(path), str(path))
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `KEY: value` lines, and {'does not' if content else 'is empty'}.")
    return content


def _leaves(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in mapping.items():
        key = prefix + name.strip().upper()
        if isinstance(value, dict) and key != "MODEL.MEMBERS":
            yield from _leaves(value, key + ".")
        else:
            yield key, value


def flatten(mapping: dict[str, Any], origin: str) -> Layer:
    layer: Layer = {}
    for key, value in _leaves(mapping, ""):
        if key in layer:
            raise UserError(f"{origin}: the key {key} appears twice.")
        layer[key] = value
    return layer


def nest(flat: Layer) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        node = nested
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return nested


def read_overrides(words: Sequence[str]) -> Layer:
    """`KEY VALUE` or `KEY=VALUE`. A repeated key takes its last value, so scripts can append."""
    layer: Layer = {}
    remaining = list(words)
    while remaining:
        key, equals, value = remaining.pop(0).partition("=")
        if not equals:
            if not remaining:
                raise UserError(f"{key} has no value. Overrides are `KEY VALUE` or `KEY=VALUE`.")
            value = remaining.pop(0)
        while value.startswith("[") and value.count("[") > value.count("]") and remaining:
            value += " " + remaining.pop(0)  # the shell split an unquoted `[fog, snow]`
        layer[key.strip().upper()] = value
    return layer


_PACKAGE = Path(__file__).resolve().parents[1]
PACKAGED_CONFIGS = _PACKAGE / "cfgs" if (_PACKAGE / "cfgs").is_dir() else _PACKAGE.parent / "cfgs"
_BASE, _METHODS = "base.yaml", "methods"
MOST_FILES = 100


def is_shipped(path: Path) -> bool:
    """Whether it is a packaged config, or a checkout's unedited copy of one, and so states nothing of the user's."""
    path = path.resolve()
    if path.is_relative_to(PACKAGED_CONFIGS) or not path.is_file():  # or one that is composed of others
        return True
    packaged = PACKAGED_CONFIGS.joinpath(*path.parts[-2:])
    return packaged.is_file() and packaged.read_bytes() == path.read_bytes()


def _places(name: str | Path, beside: Path) -> list[Path]:
    path = user_path(name)
    return [beside / path, *([path, PACKAGED_CONFIGS.joinpath(*path.parts[1:])] if path.parts[:1] == ("cfgs",) else [])]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _layer(file: Path) -> Layer:
    """A built-in method needs no file in `methods/`: its name is enough."""
    named = {"MODEL.ADAPTATION": file.stem} if _names_a_method(file) else {}
    return named | (upgraded_config(flatten(read_mapping(file), str(file))) if file.is_file() else {})


def _names_a_method(path: Path) -> bool:
    return path.parent.resolve().parts[-2:] == ("cfgs", _METHODS) and path.suffix == ".yaml" and path.stem in BUILT_IN


def _is_config(path: Path) -> bool:
    return path.is_file() or (_names_a_method(path) and path.parent.resolve() == PACKAGED_CONFIGS / _METHODS)


def _parts(path: Path) -> list[Path]:
    """`<data set>/<method>.yaml` need not be a file: it stands for `<data set>/base.yaml` and `methods/<method>.yaml`.

    If that base inherits from other data sets', the nearest of their files for the method is used, if there is one.
    """
    base, tree = path.parent / _BASE, path.parent.resolve().parent
    if not base.is_file() or tree.name != "cfgs":
        return []
    others = [Path(origin) for origin, _ in reversed(read_layers(base)[:-1])]
    inherited = [other.with_name(path.name) for other in others if other.name == _BASE]
    # Another data set lends its hyperparameters, but not a stream of its own.
    found = [file for file in inherited if file.is_file() and not any("CORRUPTION." in key for key in _layer(file))]
    found += filter(_is_config, (root / _METHODS / path.name for root in (tree, Path("cfgs"), PACKAGED_CONFIGS)))
    return [base, found[0]] if found else []


def find_config(name: str | Path, beside: Path = Path()) -> Path:
    """A `cfgs/...` path that is not where it says is looked up among the packaged configs."""
    places = _places(name, beside)
    for exists in (_is_config, _parts, _names_a_method):
        for place in places:
            if exists(place):
                return place
    raise UserError(f"There is no config file {places[0]}. `tta-benchmark list` shows the packaged ones.")


def read_layers(path: Path) -> list[tuple[str, Layer]]:
    """The file's layer after those of the files in its `_BASE_`, each with its origin."""
    layers: list[tuple[str, Layer]] = []
    waiting: list[tuple[Path, tuple[Path, ...]]] = [(path, ())]
    while waiting:
        file, descendants = waiting.pop()
        if file.resolve() in descendants:
            raise UserError(f"{file} inherits from itself through _BASE_.")
        if len(layers) == MOST_FILES:
            raise UserError(f"{path} inherits from too many files: the limit is {MOST_FILES}.")
        if file.is_file() or _names_a_method(file):
            layer = _layer(file)
            bases = [find_config(str(name), file.parent) for name in as_list(layer.pop("_BASE_", "") or [])]
        else:
            layer, bases = {}, _parts(file)
        layers.append((str(file), layer))
        waiting += [(base, (*descendants, file.resolve())) for base in bases]
    earliest: dict[Path, tuple[str, Layer]] = {}
    for origin, layer in reversed(layers):
        earliest.setdefault(Path(origin).resolve(), (origin, layer))  # a shared base must not undo what built on it
    return list(earliest.values())


def packaged_configs() -> dict[str, list[str]]:
    """The names in each folder of `cfgs`, composed ones included."""
    methods = {f"{name}.yaml" for name in TITLES}
    offline = {name for name in methods if _layer(PACKAGED_CONFIGS / _METHODS / name).get("SETTING") == "offline"}
    listed = {}
    for folder in sorted({path.parent for path in PACKAGED_CONFIGS.glob("*/*.yaml")}):
        names = {path.name for path in folder.glob("*.yaml")}
        if folder.name != _METHODS:
            composed = methods - offline if folder.name.startswith("ccc") else methods  # CCC is only played online
            listed[f"cfgs/{folder.name}"] = sorted(names | composed if _BASE in names else names)
    return listed
