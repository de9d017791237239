"""How earlier releases named a run's folder, so that the same command finds its run again."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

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


def earlier_naming_keys(named: dict[str, Any], values: dict[str, Any], own: Iterable[str]) -> list[dict[str, Any]]:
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
