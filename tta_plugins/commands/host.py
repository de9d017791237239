"""Run a method inside another framework."""

from argparse import Namespace

from tta_plugins.config.loading import load_config
from tta_plugins.config.reading import read_overrides
from tta_plugins.hosts import marsden


def main(arguments: Namespace) -> None:
    checkout = marsden.find_checkout(arguments.dir)
    marsden.run(checkout, load_config(arguments.cfg, read_overrides(arguments.overrides)))
