"""Run a setting of the literature, and set our errors beside the published ones."""

from argparse import ArgumentParser, Namespace

from tta_plugins.commands import flags, workers


def add_flags(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="cifar10c, cifar100c, imagenetc, imagenetc_vit or imagenetc_swin")
    parser.add_argument("--methods", default="", metavar="A,B", help="only these, after source and norm")
    workers.add_flags(parser)
    flags.add_dry_run(parser)
    flags.add_force(parser)
    flags.add_overrides(parser)


def main(arguments: Namespace) -> None:
    from tta_plugins.config.reading import read_overrides
    from tta_plugins.sweep import reproducing

    run_all, methods = workers.chosen(arguments), arguments.methods.replace(",", " ").split()
    planned = reproducing.plan(arguments.name, read_overrides(arguments.overrides), methods)
    if arguments.dry_run:
        reproducing.describe(planned)
    else:
        reproducing.run(planned, run_all, arguments.force)
