"""Our methods inside an unedited checkout of mariodoebler/test-time-adaptation, run by its own `test_time.py`."""

import logging
import os
import runpy
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import yaml
from torch import Tensor
from yacs.config import CfgNode

from tta_plugins.config.config import Config
from tta_plugins.config.files import nest
from tta_plugins.config.keys import CORE, method_keys
from tta_plugins.core import losses
from tta_plugins.errors import UserError, explaining
from tta_plugins.names import CLEAN
from tta_plugins.run import device
from tta_plugins.run.inputs import Inputs
from tta_plugins.run.loop import OnlineLoop
from tta_plugins.utils.console import log
from tta_plugins.utils.files import user_path
from tta_plugins.utils.robustbench import robustbench_requirements

_NEEDS = ("einops", "iopath", "open_clip", "webdataset")
_BARE_PACKAGES = ("augmentations", "datasets", "models", "utils")  # no __init__.py, so installed namesakes would win
_NOT_IN_HOST = (
    "CORRUPTION.OFFSET",
    "CORRUPTION.ROUNDS",
    "CORRUPTION.SHUFFLE_ORDER",
    "MODEL.SAVE_ADAPTED",
    "TEST.CLEAN_AFTER",
    "TEST.STREAM_SPEED",
    "OPEN_SET.CLASSES",
    "OPEN_SET.DATA_DIR",
)


def find_checkout(text: str) -> Path:
    folder = user_path(text).resolve()
    for name in ("test_time.py", "conf.py", "utils/registry.py"):
        if not (folder / name).is_file():
            inner = f" Did you mean {folder / 'classification'}?" if (folder / "classification").is_dir() else ""
            raise UserError(f"{folder} is not the `classification` folder of the framework: it has no {name}.{inner}")
    missing = [name for name in _NEEDS if find_spec(name) is None]
    if missing:
        raise UserError(f'The framework needs {", ".join(missing)}: install our extra, pip install ".[marsden]".')
    return folder


def enter(checkout: Path) -> Any:
    """Make this process the host's, for good, and return its `conf` module. Load all of our inputs first."""
    claimed = ("conf", "methods", "robustbench", *_BARE_PACKAGES)  # its `robustbench` is not the installed one
    for name in [name for name in sys.modules if name.partition(".")[0] in claimed]:
        del sys.modules[name]
    for name in _BARE_PACKAGES:
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(checkout / name)]
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(checkout))
    os.chdir(checkout)  # its image lists are named by relative paths
    failure = explaining(f"The framework in {checkout} does not import", ImportError, advice=".")
    with failure, robustbench_requirements():
        import_module("methods")
    return import_module("conf")


def host_values(config: Config) -> dict[str, Any]:
    """Our keys in the host's spelling. Call it before `enter`, which changes the working directory."""
    values = dict(config.values)
    refused = [f"{key} {values[key]}" for key in _NOT_IN_HOST if values[key] != CORE[key].default]
    for key, ours in (("SETTING", "offline"), ("CORRUPTION.SUBSET", "balanced"), ("PEER", "tent"), ("PEER", "cotta")):
        if values[key] == ours:
            refused.append(f"{key} {ours}")
    dataset, family = config.dataset, config.dataset.family
    if refused:
        raise UserError(f"The framework has no {refused[0]}.")
    if not (family and dataset.severities):
        raise UserError(f"The framework has no data set {dataset.name}: only CIFAR-10-C, CIFAR-100-C, ImageNet-C.")
    values["CORRUPTION.DATASET"] = f"{family}_c"
    values["CORRUPTION.TYPE"] = ["none" if name == CLEAN else name for name in config["CORRUPTION.TYPE"]]
    if dataset.standard_count != -1:  # to the host, -1 is the standard count
        counts = {dataset.standard_count: -1, -1: dataset.images}
        values["CORRUPTION.NUM_EX"] = counts.get(config["CORRUPTION.NUM_EX"], config["CORRUPTION.NUM_EX"])
    return values | {key: str(user_path(values[key]).resolve()) for key in ("DATA_DIR", "CKPT_DIR", "SAVE_DIR")}


def known_to(node: CfgNode, values: dict[str, Any]) -> dict[str, Any]:
    """The nested `values` that the host's config has keys for."""
    return {
        name: known_to(node[name], value) if isinstance(value, dict) else value
        for name, value in values.items()
        if name in node
    }


def run(checkout: Path, config: Config) -> None:
    values = host_values(config)
    with device.explaining_device_errors():
        loop = OnlineLoop(Inputs(config))
    conf = enter(checkout)
    registry = import_module("utils.registry").ADAPTATION_REGISTRY
    name = config["MODEL.ADAPTATION"].rpartition(":")[2].lower()
    name = f"tta_plugins_{name}" if name in registry.registered_names() else name

    def guest(images: Tensor) -> Tensor:
        logits = loop.adapter.step(loop.adapter.admit(images.to(loop.inputs.device)))
        return losses.combine(logits, loop.combine).to(images.device)

    def construct(**offered: Any) -> Any:
        vars(guest)["reset"] = loop.adapter.reset  # all else that the host's runner uses of a method
        return guest

    construct.__name__ = name
    registry.register(construct)
    # The host would load one model of its own, which nothing here uses.
    vars(import_module("models.model"))["get_model"] = lambda *wishes: (torch.nn.Identity(), None)
    values |= {"MODEL.ADAPTATION": name, "MODEL.ARCH": " + ".join(loop.member_names)}
    for section, node in nest({key: values[key] for key in method_keys(config.method)}).items():
        conf._C.setdefault(section, CfgNode(node) if isinstance(node, dict) else node)  # so that its log shows our keys
    # The host sets up its log only if the root logger has no handler, so ours move down to our own logger.
    log.handlers, log.propagate, logging.root.handlers = logging.root.handlers, False, []
    device.seed_all(config["RNG_SEED"])  # the host leaves seed 0 unseeded
    with tempfile.TemporaryDirectory() as scratch, device.explaining_device_errors():
        path = Path(scratch, f"{name}.yaml")
        path.write_text(yaml.safe_dump(known_to(conf._C, nest(values | {"DESC": ""}))), encoding="utf-8")
        sys.argv = ["test_time.py", "--cfg", str(path)]
        runpy.run_path("test_time.py", run_name="__main__")
