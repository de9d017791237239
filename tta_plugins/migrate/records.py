"""Records, submissions, configs and folder names of earlier releases. Nothing here imports torch."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tta_plugins.declarations import titles

# Forward passes under the default settings, for the first release's records, which have no `passes`.
_PASSES = dict.fromkeys(("source", "norm", "tent", "eata", "rpl", "pl", "clesp"), 1)
_PASSES |= {"clesp_plus": 4, "cotta": 34, "sar": 2, "roid": 2, "deyo": 2, "rotta": 3, "memo": 33}


def upgraded_record(record: dict[str, Any]) -> dict[str, Any]:
    """Fields that cannot be made up stay absent: `inputs` and a domain's `health`."""
    name, passes = str(record.get("name")), _PASSES.get(str(record.get("method")))
    added = {"revision": 1, "earlier_revisions": [], "metric": "error", "title": titles().get(name, name)}
    return added | ({"passes": {"forward": passes}} if passes else {}) | record


def upgrade_domains(record: dict[str, Any]) -> None:
    """Of a record whose types have been checked."""
    for domain in record["domains"]:
        if isinstance(ece := domain["diagnostics"].get("calibration_error"), int | float):
            domain.setdefault("scores", {"ece": ece})
        if "OFFLINE.COLLAPSE" in record["hyperparameters"]:
            upgrade_epochs(domain.get("epochs", []), record["hyperparameters"]["OFFLINE.COLLAPSE"])


def upgrade_epochs(epochs: Sequence[dict[str, Any]], collapse: float) -> None:
    """The `collapse` rule had an absolute threshold. With this reference, today's rule decides as that did."""
    for found in (epoch["tuning"]["diagnostics"] for epoch in epochs):
        found.setdefault("source_evenness", found["evenness"] if found["evenness"] >= collapse else 1.0)


def upgraded_entry(entry: dict[str, Any], note: Any) -> dict[str, Any]:
    """The first release's manifests have no note on the seeds, and no tuning."""
    return {"note": note, "tuning": ""} | entry


def starts_unadapted(keys: Mapping[str, Any]) -> bool:
    """The first release's offline runs lack the source's predictions. These have its errors at epoch 0 instead."""
    same_pass = not keys["MIXED_PRECISION"] and not keys["MODEL.ADD_VIEWS"]
    return same_pass and (keys["MODEL.ADAPTATION"] == "source" or keys.get("CLESP.BN") == "frozen")


def tells_severities_apart(keys: Mapping[str, Any]) -> bool:
    """The second release took `contrast_3` for other data than `contrast_5`. Its stored configs lack a later key."""
    return "TUNED.READ_TEST_IMAGES" not in keys


def table_by_entry(entries: Sequence[Mapping[str, Any]], escape: Callable[[str], str]) -> bytes:
    """A submission's `table.md`, from when it had a table for each entry."""
    blocks = []
    for entry in entries:
        blocks += [f"#### {entry['track']}", entry["row"]]
        blocks += [escape(entry[name]) for name in ("note", "tuning") if entry.get(name)]
        if entry["departures"]:
            blocks.append(f"Departs from the track. {escape('; '.join(entry['departures']))}.")
    return ("\n\n".join(blocks) + "\n").encode()


# A config may still name these. Each has the value that it had by default, which is part of a run's name.
REMOVED_KEYS: dict[str, Any] = {"SPEED.CUDA_GRAPH": False, "CLESP_PLUS.SWAP_VIEWS": True}
# The defaults under which a run that is still unfinished may have begun.
DEFAULTS: dict[str, Any] = {"CLESP.LOSS_SCALE": 5e-11, "CLESP.GUARD": 0.95, "CLESP_PLUS.FLIP": True}

# The keys of the first release. They are always part of a run's name; no key is ever added here.
_BY_SECTION = {
    "": "DESC SETTING PEER RNG_SEED DEVICE MIXED_PRECISION DETERMINISM SAVE_DIR DATA_DIR CKPT_DIR CLEAN_DIR",
    "MODEL.": """ADAPTATION MEMBERS ARCH WEIGHTS CKPT_PATH WEIGHTS_DIR COMBINE EPISODIC RESET_AFTER_NUM_UPDATES
        ADD_VIEWS SAVE_ADAPTED""",
    "CORRUPTION.": "DATASET TYPE SEVERITY NUM_EX SUBSET ROUNDS SHUFFLE_ORDER CLASSES IMAGE_SIZE",
    "TEST.": "BATCH_SIZE SHUFFLE DELTA_DIRICHLET WINDOW_LENGTH NUM_WORKERS CLEAN_AFTER N_AUGMENTATIONS",
    "SOURCE.": "NUM_SAMPLES",
    "OPTIM.": "STEPS METHOD LR BETA MOMENTUM DAMPENING NESTEROV WD",
    "OFFLINE.": "EPOCHS SPLIT STOP PATIENCE TOLERANCE AGREEMENT COLLAPSE EVAL_BATCH_SIZE",
    "CUDNN.": "BENCHMARK",
    "SPEED.": "CHANNELS_LAST KEEP_MEMORY CUDA_GRAPH",
    "CLESP.": "TEACHER LOSS DETACH TIES BN PARAMS LOSS_SCALE GUARD",
    "CLESP_PLUS.": "TEACHER LOSS VIEWS DESPECKLE SWAP_VIEWS SHARPNESS FLIP BALANCE AUGMENT PULL WATCH_SKEW PRIOR",
    "BN.": "ALPHA",
    "COTTA.": "RST AP LOSS",
    "DEYO.": "MARGIN PLPD REWEIGHT_ENT REWEIGHT_PLPD AUG_TYPE PATCH_LEN",
    "EATA.": "MARGIN_E0 D_MARGIN FISHER_ALPHA",
    "M_TEACHER.": "MOMENTUM",
    "PL.": "THRESHOLD",
    "ROID.": "USE_WEIGHTING USE_PRIOR_CORRECTION USE_CONSISTENCY MOMENTUM_SRC MOMENTUM_PROBS TEMPERATURE",
    "ROTTA.": "MEMORY_SIZE UPDATE_FREQUENCY NU ALPHA LAMBDA_T LAMBDA_U",
    "RPL.": "Q",
    "SAR.": "RESET_CONSTANT_EM",
}
FIRST_KEYS = frozenset(section + name for section, names in _BY_SECTION.items() for name in names.split())


def with_removed_keys(named: dict[str, Any]) -> dict[str, Any]:
    """So that removing a key renames no run."""
    of_clesp_plus = "CLESP_PLUS.PULL" in named
    return named | {key: value for key, value in REMOVED_KEYS.items() if of_clesp_plus or "CLESP_PLUS" not in key}


def naming_keys(named: dict[str, Any], values: dict[str, Any], own: Iterable[str]) -> list[dict[str, Any]]:
    """Beside those `named` today: all of a plugin's `own` keys, and any transformers' rate but 0."""
    others = {key: value for key, value in named.items() if key != "OPTIM.VIT_LR"}
    rate = {"OPTIM.VIT_LR": values["OPTIM.VIT_LR"]} if values["OPTIM.VIT_LR"] else {}
    return [others | {key: values[key] for key in own}, others | rate]


def holds_run_at(folder: Path, vit_lr: float) -> bool:
    """Those names do not tell one transformers' rate from another, so the run's own config must."""
    if not (config := folder / "config.yaml").is_file():
        return folder.is_dir()
    stated = re.search(rb"VIT_LR: ([-+.e0-9]+)", config.read_bytes())
    return (float(stated[1]) if stated else 0.0) == vit_lr
