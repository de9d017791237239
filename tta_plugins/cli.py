"""The command line: find the command, let it declare its flags, and run it."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from tta_plugins.utils.console import exit_status

_COMMANDS = ("sweep", "reproduce", "tune", "report", "submit", "verify", "fetch", "list", "host", "speed", "corrupt")


def _other_commands() -> str:
    lines = [f"  {name:<11}{import_module(f'tta_plugins.commands.{name}').__doc__}" for name in _COMMANDS]
    return "\n".join(["other commands, each with its own --help:", *lines])


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0).lower() if words and words[0].lower() in _COMMANDS else ""
    command = import_module(f"tta_plugins.commands.{name or 'run'}")
    parser = argparse.ArgumentParser(
        prog=f"tta-benchmark {name}".strip(),
        description=command.__doc__,
        epilog=None if name else _other_commands(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_flags(parser)
    arguments = parser.parse_intermixed_args(words)
    return exit_status(lambda: command.main(arguments))
