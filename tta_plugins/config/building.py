"""From a config and its members to a method that is ready to run. Runs and `adapt` both come through here."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tta_plugins.config.keys import OPTIM_FIELDS, method_keys
from tta_plugins.config.loading import Config
from tta_plugins.core.adapter import Schedule
from tta_plugins.core.ensemble import EnsembleMethod, PerMember, Unadapted, as_ensemble
from tta_plugins.core.optim import Optim
from tta_plugins.methods.views import PerMemberWithViews
from tta_plugins.models.member import Member


def build(
    config: Config, members: Sequence[Member], given: dict[str, Any]
) -> tuple[EnsembleMethod, Unadapted, Schedule]:
    """What an `Adapter` is made of. `given` holds constructor arguments that no key sets, or that replace a key's."""
    keys, unadapted = config.values, Unadapted(members)
    optim = Optim(**{field: keys[key] for key, field in OPTIM_FIELDS.items()}, vit_lr=keys["OPTIM.VIT_LR"])
    offered = {"optim": optim, "chunk_size": keys["SPEED.CHUNK_SIZE"]} | given
    wrap = partial(PerMemberWithViews, flip=keys["CLESP_PLUS.FLIP"]) if keys["MODEL.ADD_VIEWS"] else PerMember
    method = as_ensemble(config.method, members, config.method_arguments(), offered, wrap).to(members[0].mean.device)
    method.combine = keys["MODEL.COMBINE"]
    if isinstance(own := getattr(method, "unadapted", None), Unadapted):  # one copy serves the method and `health`
        unadapted = own
    takes_its_own_steps = "OPTIM.STEPS" in method_keys(config.method)
    schedule = Schedule(
        steps=1 if takes_its_own_steps else keys["OPTIM.STEPS"],
        reset_each_batch=keys["MODEL.EPISODIC"],
        reset_after=keys["MODEL.RESET_AFTER_NUM_UPDATES"],
        window=keys["TEST.WINDOW_LENGTH"],
        mixed_precision=keys["MIXED_PRECISION"],
    )
    return method, unadapted, schedule
