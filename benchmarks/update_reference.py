"""Write the reference of keys and of commands from their declarations: python -m benchmarks.update_reference"""

import inspect
import re
from argparse import Action
from collections import defaultdict
from pathlib import Path
from typing import Any

from tta_plugins.catalogue import BUILT_IN
from tta_plugins.cli import parsers_by_command
from tta_plugins.config.keys import CORE
from tta_plugins.config.registry import method_class
from tta_plugins.declarations import Option, options_of

REFERENCE = Path(__file__).resolve().parents[1] / "docs/reference"
NOTICE = "<!-- Written by `python -m benchmarks.update_reference`. Change the declarations, and not this file. -->"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _number(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _default(option: Option) -> str:
    values = option.default if isinstance(option.default, list | tuple) else [option.default]
    text = ", ".join(map(_number, values))
    return f"`{text}`" if text else ""


def _values(option: Option) -> str:
    bounds = {"from": option.low, "above": option.above, "up to": option.high}
    words = " ".join(f"{word} {_number(bound)}" for word, bound in bounds.items() if bound is not None)
    words = words or ", ".join(f"`{choice}`" for choice in option.choices)
    return f"{words}; `auto`; or one for each member" if option.per_member else words


def _explanation(method: type, argument: str) -> str:
    """From the list of arguments in its docstring."""
    found = re.search(rf"^    {argument}: (.*(?:\n        .*)*)", inspect.getdoc(method) or "", re.MULTILINE)
    if not found:
        raise ValueError(f"The docstring of {method.__name__} does not explain {argument}.")
    return " ".join(found[1].split())


def keys_page() -> str:
    parts = [
        "# Config keys",
        NOTICE,
        "[Configs](config.md) says how to set a key. These are the defaults where no config file says otherwise.",
        "## Keys of a run",
    ]
    groups = defaultdict(list)
    for key, option in CORE.items():
        group = key.partition(".")[0] if "." in key else "General"
        groups[group].append([f"`{key}`", _default(option), _values(option), option.help])
    for group, rows in groups.items():
        parts += [f"### {group}", _table(["Key", "Default", "Values", "Meaning"], rows)]
    parts += ["## Keys of the methods", "The argument is the key's name in Python, as in `adapt(model, passes=2)`."]
    for name in sorted(BUILT_IN):
        method = method_class(name)
        rows = [
            [f"`{option.key}`", f"`{argument}`", _default(option), _values(option), _explanation(method, argument)]
            for argument, option in options_of(method).items()
        ]
        if rows:
            parts += [f"### `{name}`", _table(["Key", "Argument", "Default", "Values", "Meaning"], rows)]
    return "\n\n".join(parts) + "\n"


def _spelling(flag: Action) -> str:
    value = flag.metavar or (",".join(map(str, flag.choices)).join("{}") if flag.choices else flag.dest.upper())
    return " ".join([*flag.option_strings, *([] if flag.nargs == 0 else [str(value)])])


def commands_page() -> str:
    parts = [
        "# Commands",
        NOTICE,
        "In a checkout, `python benchmark.py` is the same as `tta-benchmark`. Each command has `--help`.",
    ]
    for name, parser in parsers_by_command().items():
        flags = [flag for flag in parser._actions if flag.dest != "help"]
        needed = [_spelling(flag) for flag in flags if flag.required and flag.nargs != "*"]
        parts += [f"## {name or 'A run'}", str(parser.description), f"```\n{' '.join([parser.prog, *needed])}\n```"]
        if flags:
            parts.append(_table(["Argument", "Meaning"], [[f"`{_spelling(flag)}`", str(flag.help)] for flag in flags]))
    return "\n\n".join(parts) + "\n"


PAGES = {REFERENCE / "keys.md": keys_page, REFERENCE / "commands.md": commands_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
