"""Write the standard corruptions of your own clean images, as a folder data set."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from tta_plugins.catalogue import CLEAN, CORRUPTIONS, EXTRA_CORRUPTIONS
from tta_plugins.commands import flags
from tta_plugins.errors import UserError, choose
from tta_plugins.utils.processes import usable_cpus

MOST_CROPS = 100


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", help="a folder of class folders, or of images without labels")
    add("--out", required=True, metavar="DIR", help="gets one folder per corruption")
    add("--severities", nargs="+", default=["5"], metavar="N", help="from 1 to 5, such as 1,3,5 (default: 5)")
    add("--corruptions", nargs="+", metavar="NAME", help="such as fog,snow,clean (default: all 19)")
    add("--size", type=int, default=224, help="scale a larger shorter side down to this; 0 never does (default: 224)")
    add("--crop", action="store_true", help="scale and crop every image to a square of --size, as ImageNet-C does")
    add("--crops", type=flags.positive, default=0, metavar="N", help="instead, take N random squares of each image")
    add("--jpeg", action="store_true", help="end with the JPEG compression that ImageNet-C's files have")
    add("--seed", type=int, default=1)
    add("--jobs", type=flags.positive, help="processes (default: one per core)")


def _chosen(what: str, words: list[str], known: list[str]) -> list[str]:
    names = [choose(what, name, known) for name in " ".join(words).replace(",", " ").strip("[]").split()]
    if not names:
        raise UserError(f"No {what} is named.")
    return list(dict.fromkeys(names))


def main(arguments: Namespace) -> None:
    from tta_plugins.data import corrupting, listing
    from tta_plugins.data.recipe import Recipe
    from tta_plugins.utils.files import user_path

    standard = [*CORRUPTIONS, *EXTRA_CORRUPTIONS]
    corruptions = _chosen("corruption", arguments.corruptions or standard, [*standard, CLEAN])
    severities = [int(level) for level in _chosen("severity", arguments.severities, list("12345"))]
    if not corrupting.LEAST_SIDE <= arguments.size <= 4096 and (arguments.size or arguments.crop or arguments.crops):
        raise UserError(f"--size must be from {corrupting.LEAST_SIDE} to 4096, or 0 without --crop.")
    if arguments.crops > MOST_CROPS or (arguments.crops and arguments.crop):
        raise UserError(
            f"--crops takes at most {MOST_CROPS} random squares, and does not go with --crop's central one."
        )
    if find_spec("imagecorruptions") is None:
        raise UserError('corrupt needs imagecorruptions-imaug: install our extra, pip install ".[corrupt]".')
    source, out = user_path(arguments.images), user_path(arguments.out)
    found = listing.list_domain(source, dict.fromkeys(listing.subfolders(source), 0))
    print(f"{len(found.names)} images in {source}. {listing.describe_passed_over(found.passed_over)}", flush=True)
    domains = corrupting.domains_of(corruptions, severities)
    severity = severities[0] if len(severities) == 1 else 0
    recipe = Recipe(arguments.seed, arguments.size, arguments.crop, severity, arguments.crops, arguments.jpeg)
    written = corrupting.write_corruptions(source, found.names, out, domains, recipe, arguments.jobs or usable_cpus())
    print(f"Wrote {written} file(s). {out} holds {len(domains)} domain(s), for the configs in cfgs/folder.")
