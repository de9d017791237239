"""Every key that belongs to no single method, the peers' spellings, and from text as typed to a key's type."""

import csv
import json
import math
from typing import Any

from tta_plugins.config.files import as_list, parse_yaml, read_text
from tta_plugins.core.method import Method
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.data.registry import dataset_class
from tta_plugins.declarations import AUTO, Option, argument_defaults, option, options_of
from tta_plugins.errors import UserError, choose, explaining
from tta_plugins.names import OPTIM_FIELDS, RULES, TUNING_RULES
from tta_plugins.utils.files import user_path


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
    option("TEST.WINDOW_LENGTH", 1, low=1),
    option("TEST.NUM_WORKERS", 4, low=0),
    option("TEST.CLEAN_AFTER", False),
    option("TEST.STREAM_SPEED", 0.0, low=0, high=1000),
    option("TEST.STREAM_COST", "time", choices=("time", "passes")),
    option("OPEN_SET.CLASSES", [], item=str),
    option("OPEN_SET.DATA_DIR", ""),
    option("OPEN_SET.SHARE", 0.0, low=0, high=0.99),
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

# Marsden and Döbler's, where it asks for nothing that would change an answer by more than rounding.
WITHOUT_EFFECT = by_key(option("CLIP.PRECISION", "fp32", choices=("fp32", "fp16", "bf16", "amp")))


def method_keys(method: type[Method]) -> dict[str, Option]:
    return by_key(*options_of(method).values())


def optim_keys(method: type[Method]) -> dict[str, Any]:
    """The optimizer that the method's constructor names as its own, if any."""
    optim = argument_defaults(method).get("optim")
    is_own = isinstance(optim, Optim) and optim is not DATA_SETS_OPTIM
    return {key: getattr(optim, field) for key, field in OPTIM_FIELDS.items()} if is_own else {}


def published_vit_lr(method: type[Method], values: dict[str, Any]) -> float:
    """The default of OPTIM.VIT_LR. `Optim.on` gives it to the members that turn out to be transformers."""
    return method.declared.vit_lr.get(values["OPTIM.LR"], 0.0) if values["OPTIM.METHOD"] == "SGD" else 0.0


RENAMED = {"OPTIM.MT": "M_TEACHER.MOMENTUM", "OPTIM.RST": "COTTA.RST", "OPTIM.AP": "COTTA.AP"}

# Accepted at the peers' default, which asks for nothing that we don't do.
ONLY_AT_DEFAULT = {
    "ADACONTRAST.CE_SUP_TYPE": "weak_strong",
    "ADACONTRAST.CE_TYPE": "standard",
    "ADACONTRAST.CONTRAST_TYPE": "class_aware",
    "ADACONTRAST.DIST_TYPE": "cosine",
    "ADACONTRAST.REFINE_METHOD": "nearest_neighbors",
    "BN.EPS": 1e-5,
    "BN.MOM": 0.1,
    "CLIP.FREEZE_TEXT_ENCODER": True,
    "CMF.TYPE": "lp",
    "CONTRAST.MODE": "all",
    "DEYO.OCCLUSION_SIZE": 112,
    "DEYO.ROW_START": 56,
    "DEYO.COLUMN_START": 56,
    "LAME.SIGMA": 1.0,
    "LOG_DEST": "log.txt",
    "LOG_TIME": "",
    "PRINT_EVERY": -1,
    "SOURCE.NUM_WORKERS": 4,
    "SOURCE.PERCENTAGE": 1.0,
    "TEST.DEBUG": False,
    "TPT.CLASS_TOKEN_POS": "end",
    "TPT.N_CTX": 4,
}


def implied(values: dict[str, Any]) -> dict[str, Any]:
    """What the peers fix in their scripts and leave out of their files. A key that the user sets wins."""
    dataset = dataset_class(values["CORRUPTION.DATASET"])
    defaults = {"CORRUPTION.NUM_EX": dataset.standard_count, **dataset.implied_keys}
    if values["PEER"] == "tent":
        defaults["SETTING"] = "reset_each_shift"
    if values["PEER"] == "marsden":
        defaults["TEST.SHUFFLE"] = True
        if values["CORRUPTION.NUM_EX"] != -1:
            defaults["CORRUPTION.SUBSET"] = "random"
        elif "correlated" in values["SETTING"]:
            defaults["CORRUPTION.NUM_EX"] = -1
    return defaults


def _from_json(content: object) -> list[str]:
    """A list, or a mapping between names and the numbers from 0, either way round."""
    if isinstance(content, dict):
        numbered = all(isinstance(value, int) for value in content.values())
        pairs = {value: key for key, value in content.items()} if numbered else {int(k): v for k, v in content.items()}
        if sorted(pairs) != list(range(len(content))):
            raise ValueError("its numbers do not run from 0 without a gap")
        content = [pairs[number] for number in range(len(pairs))]
    if not isinstance(content, list) or not all(isinstance(name, str | int) for name in content):
        raise ValueError("it holds neither a list of names nor a mapping between names and numbers")
    return [str(name) for name in content]


def class_names(key: str, items: list[str]) -> list[str]:
    """No classifier has one class, so a single item is a file: JSON, or a name per line, or one line with commas."""
    if len(items) != 1:
        return items
    path = user_path(items[0])
    if not path.is_file():
        raise UserError(f"{key} takes two names or more, or a file, and there is no file {path}.")
    text = read_text(path)
    with explaining(f"{path} is no list of classes", ValueError, RecursionError, advice="."):
        names = _from_json(json.loads(text)) if path.suffix.lower() == ".json" else text.strip().splitlines()
    if len(names) == 1:
        names = next(csv.reader(names, skipinitialspace=True))
    names = [name.strip() for name in names if name.strip()]
    if len(names) < 2:
        raise UserError(f"{path} names fewer than two classes. Put one name on each line.")
    return names


_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NOTHING = ("", "null", "none")


def _scalar(name: str, value: Any, kind: type) -> Any:
    if isinstance(value, list | dict):
        raise UserError(f"{name} takes a single value, not {value}.")
    text = str(value).strip()
    if kind is str:
        return text
    if kind is bool:
        if text.lower() not in _BOOLEANS:
            raise UserError(f"{name} must be true or false, not '{text}'.")
        return _BOOLEANS[text.lower()]
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise UserError(f"{name} must be a {'whole' if kind is int else 'finite'} number, not '{text}'.")
    return kind(number)


def _items(name: str, value: Any) -> list[Any]:
    if isinstance(value, str):
        text = value.strip()
        if "{}" in text and not text.startswith(("[", "(")):  # a prompt, which is no YAML
            return [text]
        inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
        return parse_yaml(f"[{inner}]", name)
    return as_list(value)


def _member(value: Any) -> str | dict[str, Any]:
    if not isinstance(value, dict):
        return _scalar("An item of MODEL.MEMBERS", value, str)
    member: dict[str, Any] = {}
    for typed, entry in value.items():
        field = choose("member key", typed, ("ARCH", "CHECKPOINT", "MEAN", "STD"))
        if field in ("MEAN", "STD"):
            member[field] = [_scalar(field, number, float) for number in _items(field, entry)]
            if len(member[field]) not in (1, 3) or (field == "STD" and min(member[field]) <= 0):
                raise UserError(f"A member's MEAN and STD take one number or three, and STD is above 0: not {entry}.")
        else:
            member[field] = _scalar(field, entry, str)
    if "ARCH" not in member or ("MEAN" in member) != ("STD" in member):
        raise UserError(f"A member needs ARCH, and MEAN and STD together or not at all: {value}.")
    return member


def coerce(name: str, value: Any, key: Option) -> Any:
    if key.per_member:
        items = [AUTO if str(x).strip().lower() == AUTO else _scalar(name, x, float) for x in _items(name, value)]
        if not items:
            raise UserError(f"{name} has no value.")
        return key.check(items if len(items) > 1 else items[0], name)
    if key.item is dict:
        return [_member(item) for item in _items(name, value)]
    if name == "CORRUPTION.SEVERITY" and value == [""]:  # Marsden and Döbler's, for a data set that has none
        return [5]
    if key.item:
        items = [key.check(_scalar(name, item, key.item), name) for item in _items(name, value)]
        if not items and "CLASS" not in name:
            raise UserError(f"{name} is empty.")
        return items
    scalar = _scalar(name, value, type(key.default))
    is_blank = isinstance(scalar, str) and scalar.lower() in _NOTHING
    if is_blank and not name.startswith("DESC") and not key.choices:
        if key.default:
            raise UserError(f"{name} has no value.")
        return ""
    return key.check(scalar, name)
