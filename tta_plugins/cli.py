"""The command line and its flags. It imports nothing heavy, so that `--help` answers at once."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence

from tta_plugins import __version__, commands
from tta_plugins.names import RULES, TUNING_RULES
from tta_plugins.utils.console import exit_status

AddFlag = Callable[..., object]
_RESUMING = ("", "sweep", "reproduce", "tune", "fetch", "corrupt")


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _overrides(add: AddFlag) -> None:
    add("overrides", nargs="*", metavar="KEY VALUE", help="config keys to set, also as KEY=VALUE")


def _config(add: AddFlag) -> None:
    add("--cfg", required=True, metavar="FILE", help="a config, such as cfgs/demo/clesp.yaml")
    _overrides(add)


def _dry_run_and_force(add: AddFlag) -> None:
    add("--dry-run", action="store_true", help="print what would run, and load nothing")
    add("--force", action="store_true", help="run again what has run before, and keep the old folder")


def _many_runs(parser: ArgumentParser) -> None:
    _dry_run_and_force(parser.add_argument)
    _overrides(parser.add_argument)
    parser.add_argument("--jobs", type=_positive, help="runs at a time (default: one per GPU, or one)")
    add = parser.add_argument_group("SLURM").add_argument
    add("--slurm", action="store_true", help="run as a SLURM job array")
    add("--partition", help="as sbatch takes it")
    add("--account", help="as sbatch takes it")
    add("--gpus", type=int, choices=range(9), metavar="N", help="GPUs per job; 0 for none (default: 1)")
    add("--cpus", type=_positive, metavar="N", help="CPUs per job (default: 4)")
    add("--mem", metavar="SIZE", help="memory per job, such as 32G (default: 16G)")
    add("--time", type=_positive, metavar="MINUTES", help="time limit per job (default: 240)")
    add("--sbatch", action="append", metavar="OPTION[=VALUE]", help="any other long option, such as qos=high")


def parsers_by_command() -> dict[str, ArgumentParser]:
    """By command. A run has no name. The docstring of what does a command's work is its help."""
    parsers = {}

    def command(name: str, work: Callable[..., None]) -> AddFlag:
        parsers[name] = ArgumentParser(f"tta-benchmark {name}".strip(), description=work.__doc__)
        parsers[name].set_defaults(work=work)
        return parsers[name].add_argument

    add = command("", commands.run)
    add("--version", action="version", version=__version__)
    _config(add)
    _dry_run_and_force(add)

    add = command("predict", commands.predict)
    add("images", help="a folder of images, at any depth; or one image or video")
    add("--model", required=True, metavar="MEMBER", help="such as timm:resnet50.a1_in1k, or python:MODULE:FACTORY")
    add("--out", required=True, metavar="PATH", help="a .csv file; for a segmenter, a folder for masks and overlays")
    add("--checkpoint", metavar="FILE", help="your own weights for that model")
    add("--classes", default="", metavar="A,B", help="the names of its classes in its order, or a file of them")
    add("--mean", metavar="R,G,B", help="with --std, the normalisation that it was trained with, if not the model's")
    add("--std", metavar="R,G,B", help="see --mean")
    add("--size", type=_positive, metavar="PIXELS", help="of the images that it gets (default: its training size)")
    add("--multi-label", action="store_true", help="each of its outputs has a sigmoid of its own")
    add(
        "--encoder", metavar="NAME", help="a frozen network that corrects the answers, such as hf:facebook/dinov2-small"
    )
    add("--export", metavar="FILE", help="also save the adapted model: as a module (.pt), or as ONNX (.onnx)")
    add("--overwrite", action="store_true", help="replace the outputs of an earlier run")
    _overrides(add)

    add = command("sweep", commands.sweep)
    add("file", help="a file with CFGS and GRID, such as cfgs/sweeps/demo.yaml")

    add = command("reproduce", commands.reproduce)
    add("name", help="a published setting, such as cifar10c or imagenetc")
    add("--methods", default="", metavar="A,B", help="only these, after source and norm")

    add = command("tune", commands.tune)
    add("file", help="a file with CFGS and GRID, such as cfgs/sweeps/tune_demo.yaml")
    add("--out", required=True, metavar="DIR", help="where to write one config per method, and the trials")
    add("--by", choices=TUNING_RULES, default="error", type=str.lower, help="only error (the default) needs labels")
    add("--on", metavar="A,B", help="tune on these domains (default: the held-out corruptions, or other images)")
    add("--trials", type=_positive, metavar="N", help="give each method N points of its grid, drawn at random")

    add = command("report", commands.report)
    add("dir", help="a folder of runs and submissions")
    add("--out", help="where to write")
    add("--baseline", metavar="NAME", help="the row to test against, and mark differences from (default: source)")
    add("--combine", choices=RULES, type=str.lower, help="show every row under this rule, not its own")
    add("--rows", default="", metavar="A,B", help="show only these methods, in this order")
    add("--columns", default="", metavar="A,B", help="such as mean,ece,passes,time (default: corruptions,mean)")
    add("--rename", metavar="OLD=NEW", action="append", default=[], help="show a method under another name")
    add("--published", action="store_true", help="add the literature's rows to each table whose setting is theirs")
    add("--no-plots", action="store_true", help="write the tables alone")

    add = command("submit", commands.submit)
    add("dir", help="a folder of runs")
    add("--out", required=True, help="where to write")
    add("--track", help="such as cifar10c-continual (default: the runs' data set and setting)")
    add("--authors", default="", help="of the method, for the manifest")
    add("--paper", default="", metavar="TITLE", help="of its paper")
    add("--link", default="", metavar="URL", help="of its paper or code")
    add("--venue", default="", help="where the paper appeared")
    add("--robustbench", metavar="DIR", help="also write RobustBench's model JSON and CSV there")

    add = command("verify", commands.verify)
    add("path", help="a submission")
    add("--data-dir", metavar="DIR", help="also check the labels against the data set there")

    add = command("fetch", commands.fetch)
    _config(add)
    add("--check", action="store_true", help="also print each member's clean accuracy")

    command("list", commands.list_all)

    add = command("host", commands.host)
    add("framework", choices=["marsden"], type=str.lower, help="only marsden")
    add("dir", help="the `classification` folder of a checkout of mariodoebler/test-time-adaptation")
    _config(add)

    add = command("speed", commands.speed)
    _config(add)
    add("--methods", metavar="A,B", help="configs beside FILE to measure, by name (default: FILE itself)")
    add("--batch-sizes", metavar="N,M", help="default: the config's")
    add("--precisions", default="float32", metavar="float32,bfloat16", help="default: float32")
    add("--steps", type=_positive, default=5, help="timed batches per measurement (default: 5)")
    add("--trials", type=_positive, default=1, help="measure each so often, in turns, and take the median (default: 1)")
    add("--marsden", metavar="DIR", help="also time that checkout's own method classes")

    add = command("corrupt", commands.corrupt)
    add("images", help="a folder of class folders, or of images without labels")
    add("--out", required=True, metavar="DIR", help="gets one folder per corruption")
    add("--severities", nargs="+", default=["5"], metavar="N", help="from 1 to 5, such as 1,3,5 (default: 5)")
    add("--corruptions", nargs="+", metavar="NAME", help="such as fog,snow,clean (default: all 19)")
    add("--size", type=int, default=224, help="scale a larger shorter side down to this; 0 never does (default: 224)")
    add("--crop", action="store_true", help="scale and crop every image to a square of --size, as ImageNet-C does")
    add("--crops", type=_positive, default=0, metavar="N", help="instead, take N random squares of each image")
    add("--jpeg", action="store_true", help="end with the JPEG compression that ImageNet-C's files have")
    add("--seed", type=int, default=1, help="of the random corruptions (default: 1)")
    add("--jobs", type=_positive, help="processes (default: one per core)")

    for name in ("sweep", "reproduce", "tune"):
        _many_runs(parsers[name])
    others = [f"  {name:<11}{parser.description}" for name, parser in parsers.items() if name]
    parsers[""].epilog = "\n".join(["other commands, each with its own --help:", *others])
    parsers[""].formatter_class = RawDescriptionHelpFormatter
    return parsers


def main(argv: Sequence[str] | None = None) -> int:
    words, parsers = list(sys.argv[1:] if argv is None else argv), parsers_by_command()
    name = words.pop(0).lower() if words and words[0].lower() in parsers else ""
    arguments = parsers[name].parse_intermixed_args(words)
    return exit_status(lambda: arguments.work(arguments), resumes=name in _RESUMING)
