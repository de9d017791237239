"""Every key that belongs to no single method, with its default and its limits."""

from typing import Any

from tta_plugins.core.method import Method
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.data.dataset import Drift
from tta_plugins.declarations import MIRROR, Option, argument_defaults, option, options_of
from tta_plugins.names import OPTIM_FIELDS, RULES, TUNING_RULES


def by_key(*options: Any) -> dict[str, Option]:
    return {each.key.upper(): each for each in options}


CORE = by_key(
    option("DESC", ""),
    option("DESC_LATEX", ""),
    option("LOGGER", "none", choices=("none", "tensorboard")),
    option("SETTING", "continual"),
    option("PEER", "none", choices=("none", "tent", "cotta", "marsden")),
    option("RNG_SEED", 1, low=0, high=2**32 - 1),
    option("DEVICE", "auto"),
    option("MIXED_PRECISION", False),
    option("DETERMINISM", False),
    option("SAVE_DIR", "./logs"),
    option("DATA_DIR", "./data"),
    option("CKPT_DIR", "./ckpt"),
    option("CLEAN_DIR", ""),
    option("MODEL.ADAPTATION", "source"),
    option("MODEL.MEMBERS", [], item=dict),
    option("MODEL.ARCH", ""),
    option("MODEL.WEIGHTS", "IMAGENET1K_V1"),
    option("MODEL.USE_CLIP", False),
    option("MODEL.CKPT_PATH", ""),
    option("MODEL.WEIGHTS_DIR", ""),
    option("MODEL.COMBINE", "mean_logit", choices=RULES),
    option("MODEL.EPISODIC", False),
    option("MODEL.RESET_AFTER_NUM_UPDATES", 0, low=0),
    option("MODEL.ADD_VIEWS", False),
    option("MODEL.MULTI_LABEL", False),
    option("MODEL.SAVE_ADAPTED", False),
    option("CLIP.PROMPT_MODE", "custom", choices=("custom", "ensemble", "seven", "cupl", "all_prompts")),
    option("CLIP.PROMPT_TEMPLATE", ["a photo of a {}."], item=str),
    option("CLIP.PROMPT_PATH", ""),
    option("CLIP.CLASS_NAMES", [], item=str),
    option("CORRUPTION.DATASET", "cifar10c"),
    option("CORRUPTION.TYPE", [], item=str),
    option("CORRUPTION.SEVERITY", [5, 4, 3, 2, 1], item=int, low=1, high=5),
    option("CORRUPTION.NUM_EX", -1, low=-1),
    option("CORRUPTION.OFFSET", 0, low=0),
    option("CORRUPTION.SUBSET", "first", choices=("first", "random", "balanced")),
    option("CORRUPTION.ROUNDS", 1, low=1, high=1000),
    option("CORRUPTION.SHUFFLE_ORDER", False),
    option("CORRUPTION.CLASSES", [], item=str),
    option("CORRUPTION.IMAGE_SIZE", 0, low=0, high=4096),
    option("TEST.BATCH_SIZE", 128, low=1),
    option("TEST.SHUFFLE", False),
    option("TEST.DELTA_DIRICHLET", 0.0, low=0),
    option("TEST.IMBALANCE", 1.0, low=1),
    option("TEST.WINDOW_LENGTH", 1, low=1),
    option("TEST.NUM_WORKERS", 4, low=0),
    option("TEST.CLEAN_AFTER", False),
    option("TEST.KEEP_EXAMPLES", False),
    option("TEST.STREAM_SPEED", 0.0, low=0, high=1000),
    option("TEST.STREAM_COST", "time", choices=("time", "passes")),
    option("OPEN_SET.CLASSES", [], item=str),
    option("OPEN_SET.DATA_DIR", ""),
    option("OPEN_SET.SHARE", 0.0, low=0, high=0.99),
    option("MASKS.VALUES", [], item=str),
    option("MASKS.IGNORE", [], item=str),
    option("MASKS.REDUCE_LABELS", "auto", choices=("auto", "true", "false")),
    option("MASKS.ORIENTATION", "auto", choices=("auto", "stored", "upright")),
    option("CCC.LEVEL", Drift.level, choices=("easy", "medium", "hard")),
    option("CCC.SPEED", Drift.speed, low=1, high=1_000_000),
    option("CCC.PARTS", Drift.parts, low=1, high=1000),
    option("CCC.HELD_OUT", Drift.held_out, low=0),
    option("CCC.CELL_IMAGES", Drift.cell_images, low=10),
    option("SOURCE.NUM_SAMPLES", 2000, low=-1),
    option("SOURCE.DOMAIN", ""),
    option("OPTIM.STEPS", 1, low=1),
    option("OPTIM.METHOD", Optim.method, choices=("Adam", "AdamW", "SGD")),
    option("OPTIM.LR", Optim.lr, low=0),
    option("OPTIM.VIT_LR", Optim.vit_lr, low=0),
    option("OPTIM.BETA", Optim.beta, low=0, high=0.999999),
    option("OPTIM.MOMENTUM", Optim.momentum, low=0, high=1),
    option("OPTIM.DAMPENING", Optim.dampening, low=0, high=1),
    option("OPTIM.NESTEROV", Optim.nesterov),
    option("OPTIM.WD", Optim.weight_decay, low=0),
    option("OFFLINE.EPOCHS", 3, low=1),
    option("OFFLINE.SPLIT", [70.0, 20.0, 10.0], item=float, low=0, high=100),
    option("OFFLINE.STOP", "none", choices=("none", "accuracy", "loss", "agreement", "collapse")),
    option("OFFLINE.PATIENCE", 2, low=1),
    option("OFFLINE.TOLERANCE", 0.0, low=0),
    option("OFFLINE.AGREEMENT", 0.95, above=0, high=1),
    option("OFFLINE.COLLAPSE", 0.95, above=0, high=1),
    option("OFFLINE.EVAL_BATCH_SIZE", 200, low=1),
    option("CUDNN.BENCHMARK", True),
    option("SPEED.CHANNELS_LAST", "cpu", choices=("never", "cpu", "always")),
    option("SPEED.KEEP_MEMORY", True),
    option("SPEED.CHUNK_SIZE", 0, low=0),
    option("TUNED.TRIALS", 0, low=0),
    option("TUNED.RULE", "error", choices=TUNING_RULES),
    option("TUNED.VALUES", ""),
    option("TUNED.DATASET", ""),
    option("TUNED.TYPE", [], item=str),
    option("TUNED.OFFSET", 0, low=0),
    option("TUNED.NUM_EX", -1, low=-1),
    option("TUNED.READ_TEST_IMAGES", False),
)


def method_keys(method: type[Method]) -> dict[str, Option]:
    return by_key(*options_of(method).values())


def own_keys(method: type[Method], has_views: bool) -> dict[str, Option]:
    """The method's, and that of the views which `MODEL.ADD_VIEWS` gives it."""
    return method_keys(method) | (by_key(MIRROR) if has_views else {})


def optim_keys(method: type[Method]) -> dict[str, Any]:
    """The optimizer that the method's constructor names as its own, if any."""
    optim = argument_defaults(method).get("optim")
    is_own = isinstance(optim, Optim) and optim is not DATA_SETS_OPTIM
    return {key: getattr(optim, field) for key, field in OPTIM_FIELDS.items()} if is_own else {}


def published_vit_lr(method: type[Method], values: dict[str, Any]) -> float:
    """The default of OPTIM.VIT_LR. `Optim.on` gives it to the members that turn out to be transformers."""
    return method.vit_lr.get(values["OPTIM.LR"], 0.0) if values["OPTIM.METHOD"] == "SGD" else 0.0
