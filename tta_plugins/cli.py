"""The command line and its flags. It imports nothing heavy, so that `--help` answers at once."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Sequence

from tta_plugins import __version__, commands
from tta_plugins.names import RULES, TUNING_RULES
from tta_plugins.utils.console import exit_status


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _overrides(parser: ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set, also as KEY=VALUE")


def _config(parser: ArgumentParser) -> None:
    parser.add_argument("--cfg", required=True, metavar="FILE", help="a config, such as cfgs/demo/clesp.yaml")
    _overrides(parser)


def _dry_run_and_force(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print what would run, and load nothing")
    parser.add_argument("--force", action="store_true", help="run again what has run before, and keep the old folder")


def _many_runs(parser: ArgumentParser) -> None:
    _dry_run_and_force(parser)
    _overrides(parser)
    parser.add_argument("--jobs", type=_positive, help="runs at a time (default: one per GPU, or one)")
    add = parser.add_argument_group("SLURM").add_argument
    add("--slurm", action="store_true", help="run as a SLURM job array")
    add("--partition")
    add("--account")
    add("--gpus", type=int, choices=range(9), metavar="N", help="GPUs per job; 0 for none (default: 1)")
    add("--cpus", type=_positive, metavar="N", help="CPUs per job (default: 4)")
    add("--mem", metavar="SIZE", help="memory per job, such as 32G (default: 16G)")
    add("--time", type=_positive, metavar="MINUTES", help="time limit per job (default: 240)")
    add("--sbatch", action="append", metavar="OPTION[=VALUE]", help="any other long option, such as qos=high")


def _run(parser: ArgumentParser) -> None:
    parser.add_argument("--version", action="version", version=__version__)
    _config(parser)
    _dry_run_and_force(parser)


def _predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", help="a folder of images, at any depth")
    add("--model", required=True, metavar="MEMBER", help="such as timm:resnet50.a1_in1k, or python:MODULE:FACTORY")
    add("--out", required=True, metavar="FILE.csv", help="gets one line per image")
    add("--checkpoint", metavar="FILE", help="your own weights for that model")
    add("--classes", default="", metavar="A,B", help="the names of its classes in its order, or a file of them")
    add("--mean", metavar="R,G,B", help="with --std, the normalisation that it was trained with, if not the model's")
    add("--std", metavar="R,G,B")
    add("--export", metavar="FILE.pt", help="also save an ordinary module that keeps the adaptation")
    _overrides(parser)


def _sweep(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a file with CFGS and GRID, such as cfgs/sweeps/demo.yaml")
    _many_runs(parser)


def _reproduce(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="a published setting, such as cifar10c or imagenetc")
    parser.add_argument("--methods", default="", metavar="A,B", help="only these, after source and norm")
    _many_runs(parser)


def _tune(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", help="a file with CFGS and GRID, such as cfgs/sweeps/tune_demo.yaml")
    add("--out", required=True, metavar="DIR", help="where to write one config per method, and the trials")
    add("--by", choices=TUNING_RULES, default="error", type=str.lower, help="only error (the default) needs labels")
    add("--on", metavar="A,B", help="tune on these domains (default: the held-out corruptions, or other images)")
    add("--trials", type=_positive, metavar="N", help="give each method N points of its grid, drawn at random")
    _many_runs(parser)


def _report(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dir", help="a folder of runs and submissions")
    add("--out", help="where to write")
    add("--baseline", metavar="NAME", help="the row to test against, and mark differences from (default: source)")
    add("--combine", choices=RULES, type=str.lower, help="show every row under this rule, not its own")
    add("--rows", default="", metavar="A,B", help="show only these methods, in this order")
    add("--columns", default="", metavar="A,B", help="such as mean,ece,passes,time (default: corruptions,mean)")
    add("--rename", metavar="OLD=NEW", action="append", default=[], help="show a method under another name")
    add("--published", action="store_true", help="add the literature's rows to each table whose setting is theirs")
    add("--no-plots", action="store_true")


def _submit(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dir", help="a folder of runs")
    add("--out", required=True, help="where to write")
    add("--track", help="such as cifar10c-continual (default: the runs' data set and setting)")
    add("--authors", default="")
    add("--paper", default="", metavar="TITLE")
    add("--link", default="", metavar="URL")
    add("--venue", default="")
    add("--robustbench", metavar="DIR", help="also write RobustBench's model JSON and CSV there")


def _verify(parser: ArgumentParser) -> None:
    parser.add_argument("path", help="a submission")
    parser.add_argument("--data-dir", metavar="DIR", help="also check the labels against the data set there")


def _fetch(parser: ArgumentParser) -> None:
    _config(parser)
    parser.add_argument("--check", action="store_true", help="also print each member's clean accuracy")


def _host(parser: ArgumentParser) -> None:
    parser.add_argument("framework", choices=["marsden"], type=str.lower)
    parser.add_argument("dir", help="the `classification` folder of a checkout of mariodoebler/test-time-adaptation")
    _config(parser)


def _speed(parser: ArgumentParser) -> None:
    _config(parser)
    add = parser.add_argument
    add("--methods", metavar="A,B", help="configs beside FILE to measure, by name (default: FILE itself)")
    add("--batch-sizes", metavar="N,M", help="default: the config's")
    add("--precisions", default="float32", metavar="float32,bfloat16")
    add("--steps", type=_positive, default=5, help="timed batches per measurement (default: 5)")
    add("--marsden", metavar="DIR", help="also time that checkout's own method classes")


def _corrupt(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", help="a folder of class folders, or of images without labels")
    add("--out", required=True, metavar="DIR", help="gets one folder per corruption")
    add("--severities", nargs="+", default=["5"], metavar="N", help="from 1 to 5, such as 1,3,5 (default: 5)")
    add("--corruptions", nargs="+", metavar="NAME", help="such as fog,snow,clean (default: all 19)")
    add("--size", type=int, default=224, help="scale a larger shorter side down to this; 0 never does (default: 224)")
    add("--crop", action="store_true", help="scale and crop every image to a square of --size, as ImageNet-C does")
    add("--crops", type=_positive, default=0, metavar="N", help="instead, take N random squares of each image")
    add("--jpeg", action="store_true", help="end with the JPEG compression that ImageNet-C's files have")
    add("--seed", type=int, default=1)
    add("--jobs", type=_positive, help="processes (default: one per core)")


# By name: what declares a command's flags, and what does its work. The docstring of that is its help.
_COMMANDS = {
    "predict": (_predict, commands.predict),
    "sweep": (_sweep, commands.sweep),
    "reproduce": (_reproduce, commands.reproduce),
    "tune": (_tune, commands.tune),
    "report": (_report, commands.report),
    "submit": (_submit, commands.submit),
    "verify": (_verify, commands.verify),
    "fetch": (_fetch, commands.fetch),
    "list": (lambda parser: None, commands.list_all),
    "host": (_host, commands.host),
    "speed": (_speed, commands.speed),
    "corrupt": (_corrupt, commands.corrupt),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0).lower() if words and words[0].lower() in _COMMANDS else ""
    add_flags, command = _COMMANDS.get(name, (_run, commands.run))
    others = [f"  {other:<11}{work.__doc__}" for other, (_, work) in _COMMANDS.items()]
    parser = ArgumentParser(
        prog=f"tta-benchmark {name}".strip(),
        description=command.__doc__,
        epilog=None if name else "\n".join(["other commands, each with its own --help:", *others]),
        formatter_class=RawDescriptionHelpFormatter,
    )
    add_flags(parser)
    arguments = parser.parse_intermixed_args(words)
    return exit_status(lambda: command(arguments))
