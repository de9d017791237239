"""The command line: parse, dispatch, and turn a user's mistake into one message."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from tta_plugins import __version__
from tta_plugins.catalogue import RULES
from tta_plugins.errors import UserError

_COMMANDS = {
    "sweep": "run configs over a grid of keys, here or on SLURM",
    "report": "compare finished runs and submissions: tables, statistics and plots",
    "submit": "pack finished runs into one archive for a leaderboard",
    "verify": "recompute a submission's errors from its predictions",
    "fetch": "download and check what a config needs",
    "list": "show the methods, members, data sets, settings and configs",
    "host": "run a method inside another framework's checkout",
    "speed": "measure images per second and peak memory",
}


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _parser(command: str) -> argparse.ArgumentParser:
    listed = "\n".join(f"  {name:<8}{purpose}" for name, purpose in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=f"tta-benchmark {command}" if command != "run" else "tta-benchmark",
        description=_COMMANDS.get(command, "Run one test-time adaptation method on one stream."),
        epilog=f"other commands, each with its own --help:\n{listed}" if command == "run" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    if command == "run":
        add("--version", action="version", version=__version__)
    if command == "host":
        add("framework", choices=["marsden"], type=str.lower)
        add("dir", help="the `classification` folder of a checkout of mariodoebler/test-time-adaptation")
    if command == "sweep":
        add("file", help="a file with CFGS and GRID, such as cfgs/sweeps/demo.yaml")
        add("--jobs", type=_positive, help="runs at a time (default: one per GPU, or one)")
        add("--slurm", action="store_true", help="run as a SLURM job array")
        add("--partition", help="the SLURM partition")
        add("--gpus", type=int, choices=range(9), metavar="N", help="GPUs per SLURM job (default: 1)")
        add("--time", type=_positive, metavar="MINUTES", help="time limit per SLURM job (default: 240)")
    if command in ("run", "fetch", "host", "speed"):
        add("--cfg", required=True, metavar="FILE", help="a config, such as cfgs/demo/clesp.yaml")
    if command in ("run", "sweep"):
        add("--dry-run", action="store_true", help="print what would run, and load nothing")
    if command == "fetch":
        add("--check", action="store_true", help="also print each member's clean accuracy")
    if command == "speed":
        add("--methods", metavar="A,B", help="configs beside FILE to measure, by name (default: FILE itself)")
        add("--batch-sizes", metavar="N,M", help="default: the config's")
        add("--precisions", default="float32", metavar="float32,bfloat16")
        add("--steps", type=_positive, default=5, help="timed batches per measurement (default: 5)")
        add("--marsden", metavar="DIR", help="also time that checkout's own method classes")
    if command in ("run", "sweep", "fetch", "host", "speed"):
        add("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set, also as KEY=VALUE")
    if command in ("report", "submit"):
        add("dir", help="a folder of runs" + " and submissions" * (command == "report"))
        add("--out", required=command == "submit", help="where to write")
    if command == "report":
        add("--baseline", metavar="NAME", help="the row to test the others against (default: source)")
        add("--combine", choices=RULES, type=str.lower, help="show every row under this rule, not its own")
        add("--no-plots", action="store_true")
    if command == "submit":
        add("--track", help="such as cifar10c-continual (default: the runs' data set and setting)")
        add("--authors", default="")
        add("--paper", default="", metavar="TITLE")
        add("--link", default="", metavar="URL")
        add("--venue", default="")
        add("--robustbench", metavar="DIR", help="also write RobustBench's model JSON and CSV there")
    if command == "verify":
        add("path", help="a submission")
        add("--data-dir", metavar="DIR", help="also check the labels against the data set there")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    command = words.pop(0).lower() if words and words[0].lower() in _COMMANDS else "run"
    arguments = _parser(command).parse_intermixed_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a run's name must not end it in an ASCII locale
    try:
        from tta_plugins.console import logging_to

        with logging_to():
            # Imported only now, so that --help answers at once and the commands that read records never load torch.
            import_module(f"tta_plugins.commands.{command}").main(arguments)
        return 0
    except BrokenPipeError:
        return 1
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return 130
