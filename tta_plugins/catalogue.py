"""The built-in methods, as reports and `verify` know them without torch. A test holds it equal to the classes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Keys = Mapping[str, Any]  # a config's values by their dotted names


def _always(keys: Keys) -> bool:
    return True


def _has_fisher_penalty(keys: Keys) -> bool:
    return bool(keys["EATA.FISHER_ALPHA"])


class Entry(NamedTuple):
    place: str  # `module:Class` in `methods/`
    title: str
    revision: int = 1
    variants: Mapping[str, str] = {}
    uses_source: Callable[[Keys], bool] | None = None  # where the config leaves no doubt of it
    may_train_nothing: bool = False  # although it has an optimizer's keys

    @property
    def reference(self) -> str:
        return f"tta_plugins.methods.{self.place}"


BUILT_IN = {
    "adacontrast": Entry("adacontrast:AdaContrast", "AdaContrast"),
    "asr": Entry("asr:ASR", "ASR"),
    "clesp": Entry(
        "clesp:CLESP",
        "CLESP",
        revision=3,
        variants={"clesp_bn": "CLESP-BN", "clesp_offline": "CLESP (offline)", "iel": "IEL"},
    ),
    "clesp_distil": Entry("clesp_distil:CLESPDistil", "CLESP+ distilled", revision=3),
    "clesp_plus": Entry("clesp_plus:CLESPPlus", "CLESP+", revision=5, may_train_nothing=True),
    "coca": Entry("coca:COCA", "COCA"),
    "colearn": Entry("colearn:CoLearn", "Co-learn"),
    "cotta": Entry("cotta:CoTTA", "CoTTA", revision=3),
    "deyo": Entry("deyo:DeYO", "DeYO", revision=3),
    "eata": Entry("eata:EATA", "EATA", variants={"eta": "ETA", "rdumb": "RDumb"}, uses_source=_has_fisher_penalty),
    "foa": Entry("foa:FOA", "FOA", revision=2, uses_source=_always),
    "lame": Entry("lame:LAME", "LAME"),
    "memo": Entry("memo:MEMO", "MEMO"),
    "neo": Entry("neo:NEO", "NEO", revision=2, variants={"neo_cont": "NEO-Continual"}),
    "source": Entry("norm:Source", "Source"),
    "norm": Entry("norm:Norm", "Norm"),
    "norm_alpha": Entry("norm:NormAlpha", "Norm-alpha"),
    "norm_ema": Entry("norm:NormEMA", "Norm-EMA"),
    "petta": Entry("petta:PeTTA", "PeTTA", uses_source=_always),
    "pl": Entry("pl:PseudoLabel", "PL"),
    "tent_acdc": Entry("pl:FrozenPseudoLabel", "Tent (as on ACDC)", revision=2),
    "rpl": Entry("pl:RPL", "RPL"),
    "reservoir": Entry("reservoir:Reservoir", "ReservoirTTA", uses_source=_always),
    "rmt": Entry("rmt:RMT", "RMT", uses_source=_always),
    "santa": Entry("rmt:SANTA", "SANTA", uses_source=_always),
    "roid": Entry("roid:ROID", "ROID", revision=2),
    "cmf": Entry("roid:CMF", "CMF", revision=2),
    "rotta": Entry("rotta:RoTTA", "RoTTA"),
    "sar": Entry("sar:SAR", "SAR", revision=3),
    "spa": Entry("spa:SPA", "SPA", revision=3),
    "stata": Entry("stata:StatA", "StatA"),
    "t3a": Entry("t3a:T3A", "T3A"),
    "tda": Entry("tda:TDA", "TDA", revision=2),
    "tent": Entry("tent:Tent", "Tent"),
    "tpt": Entry("tpt:TPT", "TPT", revision=2),
    "unient": Entry("unient:UniEnt", "UniEnt", revision=2),
    "vte": Entry("vte:VTE", "VTE", revision=2),
    "zero": Entry("vte:ZERO", "ZERO", revision=2),
    "zerosiam": Entry("zerosiam:ZeroSiam", "ZeroSiam", revision=2),
}

TITLES = {name: entry.title for name, entry in BUILT_IN.items()}
"""By name, with those of the variants."""
TITLES |= {name: title for entry in BUILT_IN.values() for name, title in entry.variants.items()}


def is_eta(keys: Keys) -> bool:
    return keys["MODEL.ADAPTATION"] == "eata" and not _has_fisher_penalty(keys)


def run_name(keys: Keys) -> str:
    """A run's row in a table."""
    if keys["DESC"]:
        return keys["DESC"]
    if is_eta(keys):
        return "rdumb" if keys["MODEL.RESET_AFTER_NUM_UPDATES"] else "eta"
    return keys["MODEL.ADAPTATION"]


def revision_of_run(of_method: int, keys: Keys) -> int:
    """The views of `MODEL.ADD_VIEWS` have changed twice, which counts as revisions of whatever has them."""
    return of_method + 2 * bool(keys.get("MODEL.ADD_VIEWS"))
