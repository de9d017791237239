"""What reports and `verify` know of the built-in methods, without importing them. Revisions are in catalogue.py."""

from collections.abc import Mapping
from typing import Any

# As papers print them. A name's place here gives its colour in plots, so new ones go last.
TITLES = {
    "source": "Source", "norm": "Norm", "tent": "Tent", "clesp_plus": "CLESP+", "clesp": "CLESP", "eata": "EATA",
    "cotta": "CoTTA", "roid": "ROID", "sar": "SAR", "deyo": "DeYO", "rotta": "RoTTA", "norm_alpha": "Norm-alpha",
    "clesp_bn": "CLESP-BN", "coca": "COCA", "cmf": "CMF", "lame": "LAME", "norm_ema": "Norm-EMA", "eta": "ETA",
    "rdumb": "RDumb", "rpl": "RPL", "pl": "PL", "memo": "MEMO", "adacontrast": "AdaContrast", "santa": "SANTA",
    "rmt": "RMT", "neo": "NEO", "neo_cont": "NEO-Continual", "zerosiam": "ZeroSiam", "spa": "SPA", "foa": "FOA",
    "iel": "IEL", "clesp_offline": "CLESP (offline)", "clesp_distil": "CLESP+ distilled", "tpt": "TPT", "vte": "VTE",
    "zero": "ZERO", "tda": "TDA", "stata": "StatA", "unient": "UniEnt",
}  # fmt: skip


WITHOUT_OPTIMIZER = ("source", "norm", "norm_alpha", "norm_ema", "lame", "neo", "foa", "vte", "zero", "tda", "stata")


def is_eta(keys: Mapping[str, Any]) -> bool:
    """`keys`, here and below, are a config's values by their dotted names."""
    return keys["MODEL.ADAPTATION"] == "eata" and not keys["EATA.FISHER_ALPHA"]


def run_name(keys: Mapping[str, Any]) -> str:
    """A run's row in a table."""
    if is_eta(keys):
        return keys["DESC"] or ("rdumb" if keys["MODEL.RESET_AFTER_NUM_UPDATES"] else "eta")
    return keys["DESC"] or keys["MODEL.ADAPTATION"]


def use_of_source(keys: Mapping[str, Any]) -> tuple[bool, bool] | None:
    """Whether the method takes source images, and their labels. None for a plugin, of which nothing is known."""
    name = keys["MODEL.ADAPTATION"]
    labels = name in ("rmt", "santa")
    by_key = (name == "eata" and not is_eta(keys)) or (name == "cotta" and "auto" in str(keys["COTTA.AP"]))
    return (labels or by_key or name == "foa", labels) if name in TITLES else None


def revision_of_run(of_method: int, keys: Mapping[str, Any]) -> int:
    """The views of `MODEL.ADD_VIEWS` have changed once, which counts as a revision of whatever has them."""
    return of_method + bool(keys.get("MODEL.ADD_VIEWS"))
