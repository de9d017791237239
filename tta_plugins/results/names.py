"""Methods and corruptions as papers print them."""

import re
import zlib
from collections.abc import Sequence

from tta_plugins.built_in import TITLES
from tta_plugins.errors import UserError, unknown
from tta_plugins.results.comparison import Comparison, Row

_COLOURS = """
    #555555 #0072b2 #e69f00 #d62728 #9467bd #009e73 #8c564b #56b4e9 #bcbd22 #e377c2 #17becf #393b79 #ce6dbd #637939
    #ff7f0e #7b4173 #6b6ecf #74c476 #006d2c #bd9e39 #e7969c #969696 #843c39 #9edae5 #084594 #b5cf6b #8ca252 #fd8d3c
    #c51b7d #000000 #c49c94 #756bb1 #a63603 #3182bd #31a354 #e6550d #ad494a #5254a3 #8c6d31
"""
_SHORT = {
    "gaussian_noise": "Gauss.", "shot_noise": "Shot", "impulse_noise": "Imp.", "defocus_blur": "Defoc.",
    "glass_blur": "Glass", "motion_blur": "Motion", "zoom_blur": "Zoom", "brightness": "Bright.", "contrast": "Contr.",
    "elastic_transform": "Elastic", "pixelate": "Pixel.", "jpeg_compression": "JPEG", "speckle_noise": "Speckle",
    "gaussian_blur": "G. blur",
}  # fmt: skip


def method_name(row: Row) -> str:
    """A name of the user's own is kept as it is."""
    name: str = row.records[0]["name"]
    return row.renamed or TITLES.get(name, name)


def proper_name(row: Row) -> str:
    """With what tells it from its namesakes, by the last word of each key where that is enough."""
    details = row.name.removeprefix(row.renamed or row.records[0]["name"])
    keys = re.findall(r"\b[A-Z][A-Z_]*\.([A-Z][A-Z_0-9]*) ", details)
    if len(set(keys)) == len(keys):
        details = re.sub(r"\b[A-Z][A-Z_]*\.(?=[A-Z][A-Z_0-9]* )", "", details)
    return method_name(row) + details


def rename(comparisons: Sequence[Comparison], typed: Sequence[str]) -> None:
    """Each of `typed` is OLD=NEW, where OLD names a method or a single row."""
    rows = [row for comparison in comparisons for row in comparison.rows]
    for old, _, new in (map(str.strip, text.partition("=")) for text in typed):
        if not new:
            raise UserError(f"--rename takes OLD=NEW, and '{old}' has no new name.")
        named = [row for row in rows if old.lower() in answers_to(row)]
        if not named:
            raise unknown("row", old, [row.name for row in rows])
        for row in named:
            base = row.renamed or row.records[0]["name"]
            whole_method = old.lower() in (base.lower(), method_name(row).lower())
            row.name, row.renamed = new + (row.name.removeprefix(base) if whole_method else ""), new
    for comparison in comparisons:
        if len({proper_name(row) for row in comparison.rows}) < len(comparison.rows) and typed:
            raise UserError("After --rename, two rows of one table would have the same name.")


def answers_to(row: Row) -> set[str]:
    base = row.renamed or row.records[0]["name"]
    spellings = (row.records[0]["name"], method_name(row), proper_name(row), method_name(row) + row.name[len(base) :])
    return {name.lower() for name in (row.name, *spellings)}


def colour_of(row: Row) -> str:
    """It depends on the name alone, so it is the same in every report."""
    name, colours = row.records[0]["name"], _COLOURS.split()
    if name in TITLES:
        return colours[list(TITLES).index(name)]
    return f"#{zlib.crc32(name.encode(errors='replace')) & 0xBFBFBF:06x}"  # dark enough for white paper


def domain_name(name: str) -> str:
    words = name.replace("_", " ").replace("jpeg compression", "JPEG")
    return words[:1].upper() + words[1:]


def column_name(name: str) -> str:
    return _SHORT.get(name, domain_name(name))
