"""Every key that belongs to no single method, with its default. docs/config.md explains them."""

from typing import Any, NamedTuple

from tta_plugins.catalogue import RULES, TUNING_RULES
from tta_plugins.methods.base import Method
from tta_plugins.methods.parts.construction import argument_defaults
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.options import Option


class Key(NamedTuple):
    default: Any
    option: Option
    item: type | None  # what a list holds


def _key(name: str, default: Any, item: type | None = None, **limits: Any) -> tuple[str, Key]:
    return name, Key(default, Option(name, **limits), item)


CORE = dict(
    [
        _key("DESC", ""),
        _key("SETTING", "continual"),
        _key("PEER", "none", choices=("none", "tent", "cotta", "marsden")),
        _key("RNG_SEED", 1, low=0, high=2**32 - 1),
        _key("DEVICE", "auto"),
        _key("MIXED_PRECISION", False),
        _key("DETERMINISM", False),
        _key("SAVE_DIR", "./logs"),
        _key("DATA_DIR", "./data"),
        _key("CKPT_DIR", "./ckpt"),
        _key("CLEAN_DIR", ""),
        _key("MODEL.ADAPTATION", "source"),
        _key("MODEL.MEMBERS", [], item=dict),
        _key("MODEL.ARCH", ""),
        _key("MODEL.WEIGHTS", "IMAGENET1K_V1"),
        _key("MODEL.USE_CLIP", False),
        _key("MODEL.CKPT_PATH", ""),
        _key("MODEL.WEIGHTS_DIR", ""),
        _key("MODEL.COMBINE", "mean_logit", choices=RULES),
        _key("MODEL.EPISODIC", False),
        _key("MODEL.RESET_AFTER_NUM_UPDATES", 0, low=0),
        _key("MODEL.ADD_VIEWS", False),
        _key("MODEL.SAVE_ADAPTED", False),
        _key("CLIP.PROMPT_MODE", "custom", choices=("custom", "ensemble", "seven", "cupl", "all_prompts")),
        _key("CLIP.PROMPT_TEMPLATE", ["a photo of a {}."], item=str),
        _key("CLIP.PROMPT_PATH", ""),
        _key("CLIP.CLASS_NAMES", [], item=str),
        _key("CORRUPTION.DATASET", "cifar10c"),
        _key("CORRUPTION.TYPE", [], item=str),
        _key("CORRUPTION.SEVERITY", [5, 4, 3, 2, 1], item=int, low=1, high=5),
        _key("CORRUPTION.NUM_EX", -1, low=-1),
        _key("CORRUPTION.OFFSET", 0, low=0),
        _key("CORRUPTION.SUBSET", "first", choices=("first", "random", "balanced")),
        _key("CORRUPTION.ROUNDS", 1, low=1, high=1000),
        _key("CORRUPTION.SHUFFLE_ORDER", False),
        _key("CORRUPTION.CLASSES", [], item=str),
        _key("CORRUPTION.IMAGE_SIZE", 0, low=0, high=4096),
        _key("TEST.BATCH_SIZE", 128, low=1),
        _key("TEST.SHUFFLE", False),
        _key("TEST.DELTA_DIRICHLET", 0.0, low=0),
        _key("TEST.WINDOW_LENGTH", 1, low=1),
        _key("TEST.NUM_WORKERS", 4, low=0),
        _key("TEST.CLEAN_AFTER", False),
        _key("TEST.STREAM_SPEED", 0.0, low=0, high=1000),
        _key("TEST.STREAM_COST", "time", choices=("time", "passes")),
        _key("OPEN_SET.CLASSES", [], item=str),
        _key("OPEN_SET.DATA_DIR", ""),
        _key("OPEN_SET.SHARE", 0.0, low=0, high=0.99),
        _key("SOURCE.NUM_SAMPLES", 2000, low=-1),
        _key("SOURCE.DOMAIN", ""),
        _key("OPTIM.STEPS", 1, low=1),
        _key("OPTIM.METHOD", "Adam", choices=("Adam", "AdamW", "SGD")),
        _key("OPTIM.LR", 1e-3, low=0),
        _key("OPTIM.VIT_LR", 0.0, low=0),
        _key("OPTIM.BETA", 0.9, low=0, high=0.999999),
        _key("OPTIM.MOMENTUM", 0.9, low=0, high=1),
        _key("OPTIM.DAMPENING", 0.0, low=0, high=1),
        _key("OPTIM.NESTEROV", True),
        _key("OPTIM.WD", 0.0, low=0),
        _key("OFFLINE.EPOCHS", 3, low=1),
        _key("OFFLINE.SPLIT", [70.0, 20.0, 10.0], item=float, low=0, high=100),
        _key("OFFLINE.STOP", "none", choices=("none", "accuracy", "loss", "agreement", "collapse")),
        _key("OFFLINE.PATIENCE", 2, low=1),
        _key("OFFLINE.TOLERANCE", 0.0, low=0),
        _key("OFFLINE.AGREEMENT", 0.95, above=0, high=1),
        _key("OFFLINE.COLLAPSE", 0.95, above=0, high=1),
        _key("OFFLINE.EVAL_BATCH_SIZE", 200, low=1),
        _key("CUDNN.BENCHMARK", True),
        _key("SPEED.CHANNELS_LAST", "cpu", choices=("never", "cpu", "always")),
        _key("SPEED.KEEP_MEMORY", True),
        _key("SPEED.CUDA_GRAPH", False),
        _key("SPEED.CHUNK_SIZE", 0, low=0),
        _key("TUNED.TRIALS", 0, low=0),
        _key("TUNED.RULE", "error", choices=TUNING_RULES),
        _key("TUNED.VALUES", ""),
        _key("TUNED.DATASET", ""),
        _key("TUNED.TYPE", [], item=str),
        _key("TUNED.OFFSET", 0, low=0),
        _key("TUNED.NUM_EX", -1, low=-1),
        _key("TUNED.READ_TEST_IMAGES", False),
    ]
)

# Marsden and Döbler's, where it asks for nothing that would change an answer by more than rounding.
WITHOUT_EFFECT = dict([_key("CLIP.PRECISION", "fp32", choices=("fp32", "fp16", "bf16", "amp"))])

OPTIM_FIELDS = {
    "OPTIM.METHOD": "method",
    "OPTIM.LR": "lr",
    "OPTIM.BETA": "beta",
    "OPTIM.MOMENTUM": "momentum",
    "OPTIM.DAMPENING": "dampening",
    "OPTIM.NESTEROV": "nesterov",
    "OPTIM.WD": "weight_decay",
}


def method_keys(method: type[Method]) -> dict[str, Key]:
    defaults = argument_defaults(method)
    return {option.key.upper(): Key(defaults[argument], option, None) for argument, option in method.options.items()}


def preferred_by(method: type[Method]) -> dict[str, Any]:
    """The method's own defaults for keys that all methods share."""
    preferred = {"MODEL.COMBINE": getattr(method, "default_combine", "mean_logit")}
    optim = argument_defaults(method).get("optim")
    if isinstance(optim, Optim):
        preferred |= {key: getattr(optim, field) for key, field in OPTIM_FIELDS.items()}
    return preferred | dict(method.preferred_keys)


def published_vit_lr(method: type[Method], values: dict[str, Any]) -> float:
    """The default of OPTIM.VIT_LR. `Optim.on` gives it to the members that turn out to be transformers."""
    resnet, vit = method.resnet_and_vit_lr or (0.0, 0.0)
    return vit if (values["OPTIM.METHOD"], values["OPTIM.LR"]) == ("SGD", resnet) else 0.0
