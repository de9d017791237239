"""From a config and its members to a method."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tta_plugins.config.config import Config
from tta_plugins.core.ensemble import EnsembleMethod, PerMember, Unadapted, as_ensemble
from tta_plugins.declarations import MIRROR
from tta_plugins.methods.views import PerMemberWithViews
from tta_plugins.models.member import Member


def build(config: Config, members: Sequence[Member], given: dict[str, Any]) -> tuple[EnsembleMethod, Unadapted]:
    """Also returns copies of the members as they were, which serve both the method and the label-free metrics.

    `given` holds constructor arguments that no key sets, or that replace a key's.
    """
    unadapted = Unadapted(members)
    offered = {"optim": config.optim, "chunk_size": config["SPEED.CHUNK_SIZE"], "unadapted": unadapted} | given
    wrap = partial(PerMemberWithViews, flip=config[MIRROR.key]) if config["MODEL.ADD_VIEWS"] else PerMember
    method = as_ensemble(config.method, members, config.method_arguments(), offered, wrap)
    method.combine = config["MODEL.COMBINE"]
    return method.to(members[0].mean.device), unadapted
