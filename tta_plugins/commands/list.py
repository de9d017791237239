"""What there is to choose from."""

import textwrap
from argparse import Namespace

from tta_plugins import catalogue, registry
from tta_plugins.config.reading import PACKAGED_CONFIGS
from tta_plugins.models import cifar, demo, zoo
from tta_plugins.results.tracks import TRACKS


def main(arguments: Namespace) -> None:
    methods, problems = registry.working_methods()
    members = [*(f"cifar:{name}" for name in cifar.PUBLISHED), *(f"demo:{name}" for name in demo.LAYERS)]
    lists = {
        "methods": [*methods, "python:MODULE:CLASS"],
        "members": [*members, "robustbench:NAME", "torchvision:NAME:WEIGHTS", "timm:NAME", "python:MODULE:FACTORY"],
        **{f"robustbench members, {family}": list(zoo.zoo(family)) for family in ("cifar10", "cifar100", "imagenet")},
        "data sets": list(catalogue.DATASETS),
        "corruptions": [*catalogue.CORRUPTIONS, *catalogue.EXTRA_CORRUPTIONS, catalogue.CLEAN],
        "settings": [*catalogue.SETTINGS, "episodic"],
        "tracks": list(TRACKS),
    }
    for folder in sorted({path.parent for path in PACKAGED_CONFIGS.glob("*/*.yaml")}):
        lists[f"cfgs/{folder.name}"] = sorted(path.name for path in folder.glob("*.yaml"))
    for title, names in lists.items():
        wrapped = textwrap.wrap(", ".join(names), 100, break_on_hyphens=False)
        print(f"{title}:", *wrapped, sep="\n  ")
    for problem in problems:
        print(problem)
