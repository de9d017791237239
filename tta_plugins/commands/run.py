"""One run, or with --dry-run its stream."""

from argparse import Namespace

from tta_plugins import identity, runner
from tta_plugins.catalogue import domain_title
from tta_plugins.config.loading import Config, load_config
from tta_plugins.config.reading import read_overrides
from tta_plugins.inputs import names_and_stages
from tta_plugins.protocols import streams
from tta_plugins.results import record
from tta_plugins.results.summary import closing_table


def _print_stream(config: Config) -> None:
    print(f"{identity.run_name(config)} would run in {identity.run_folder(config)}")
    print(streams.describe(config.cfg), *config.notes, sep="\n")
    for number, stage in enumerate(names_and_stages(config)[1], 1):
        domains = " + ".join(domain_title(*domain) for domain in stage.domains)
        print(f"{number:>4}  round {stage.round}  {'reset' if stage.reset else '':<5}  {domains}")


def main(arguments: Namespace) -> None:
    config = load_config(arguments.cfg, read_overrides(arguments.overrides))
    if arguments.dry_run:
        _print_stream(config)
    else:
        print(f"\n{closing_table(record.read(runner.run(config) / record.RESULTS)).to_text()}")
