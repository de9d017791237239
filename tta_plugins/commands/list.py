"""Show the methods, members, data sets, settings and configs."""

import textwrap
from argparse import ArgumentParser, Namespace


def add_flags(parser: ArgumentParser) -> None:
    """It has none."""


def main(arguments: Namespace) -> None:
    from tta_plugins import catalogue
    from tta_plugins.config import registry
    from tta_plugins.config.finding import packaged_configs
    from tta_plugins.data.registry import DATASETS
    from tta_plugins.models import zoo
    from tta_plugins.models.providers import PROVIDERS
    from tta_plugins.results.tracks import TRACKS
    from tta_plugins.utils.imports import has_robustbench

    methods, problems = registry.working_methods()
    families = [kind.family for kind in DATASETS.values() if kind.family and kind.severities and has_robustbench()]
    lists = {
        "methods": [*methods, "python:MODULE:CLASS"],
        "members": [f"{prefix}:{name}" for prefix, provider in PROVIDERS.items() for name in provider.usage],
        **{f"robustbench members, {family}": list(zoo.zoo(family)) for family in families},
        "data sets": [*DATASETS, "python:MODULE:CLASS"],
        "corruptions": [*catalogue.CORRUPTIONS, *catalogue.EXTRA_CORRUPTIONS, catalogue.HELD_OUT, catalogue.CLEAN],
        "settings": [*catalogue.SETTINGS, "episodic"],
        "tracks": list(TRACKS),
        **packaged_configs(),
    }
    for title, names in lists.items():
        wrapped = textwrap.wrap(", ".join(names), 100, break_on_hyphens=False)
        print(f"{title}:", *wrapped, sep="\n  ")
    for problem in problems:
        print(problem)
