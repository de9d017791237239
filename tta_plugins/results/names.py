"""Methods and corruptions as papers print them."""

import zlib

from tta_plugins.built_in import TITLES
from tta_plugins.results.comparison import Row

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


def proper_name(row: Row) -> str:
    """A name of the user's own is kept as it is."""
    name: str = row.records[0]["name"]
    return TITLES.get(name, name) + row.name.removeprefix(name)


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
