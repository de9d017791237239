"""From a config and its members to a method that is ready to run. Runs and `adapt` both come through here."""

from collections.abc import Sequence
from typing import Any

from tta_plugins.config.keys import OPTIM_FIELDS
from tta_plugins.config.loading import Config
from tta_plugins.errors import UserError
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.wrappers.ensemble import as_ensemble
from tta_plugins.methods.wrappers.replay import Replay
from tta_plugins.methods.wrappers.schedule import Schedule
from tta_plugins.models.member import Member


def build_schedule(config: Config, members: Sequence[Member], given: dict[str, Any]) -> Schedule:
    """`given` holds constructor arguments that no key sets, such as `source`, or that replace a key's value."""
    keys, device = config.values, members[0].mean.device
    optim = Optim(**{field: keys[key] for key, field in OPTIM_FIELDS.items()}, vit_lr=keys["OPTIM.VIT_LR"])
    offered = {"optim": optim, "chunk_size": keys["SPEED.CHUNK_SIZE"]} | given
    method = as_ensemble(config.method, members, config.method_arguments(), offered, keys["MODEL.ADD_VIEWS"])
    method.combine = keys["MODEL.COMBINE"]
    if keys["SPEED.CUDA_GRAPH"] and device.type != "cuda":
        raise UserError(f"SPEED.CUDA_GRAPH needs a CUDA device, and this run is on {device.type}.")
    takes_its_own_steps = any(option.key == "OPTIM.STEPS" for option in config.method.options.values())
    together = max(keys["TEST.BATCH_SIZE"], keys["TEST.WINDOW_LENGTH"])
    return Schedule(
        method.to(device),
        steps=1 if takes_its_own_steps else keys["OPTIM.STEPS"],
        reset_each_batch=keys["MODEL.EPISODIC"],
        reset_after=keys["MODEL.RESET_AFTER_NUM_UPDATES"],
        window=keys["TEST.WINDOW_LENGTH"],
        mixed_precision=keys["MIXED_PRECISION"],
        replay=Replay(method, together) if keys["SPEED.CUDA_GRAPH"] else None,
    )
