"""Loading members and fitting them to the images, as a run and `predict` both do."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tta_plugins.config.config import Config
from tta_plugins.models.anatomy import copy_of, require_independent
from tta_plugins.models.member import Member, Needs
from tta_plugins.models.providers import MemberSpec
from tta_plugins.models.zero_shot import names_of, prompts_of
from tta_plugins.tasks.task import Task
from tta_plugins.utils.files import user_path


def needs_of(config: Config, class_names: Sequence[str], classes: int, device: torch.device, task: Task) -> Needs:
    return Needs(
        classes=classes,
        cache=user_path(config["CKPT_DIR"]),
        weights_dir=user_path(config["MODEL.WEIGHTS_DIR"]) if config["MODEL.WEIGHTS_DIR"] else None,
        class_names=lambda: names_of(config.values, class_names),
        prompts=lambda: prompts_of(config.values),
        device=device,
        task=task,
    )


def size_frames_for(members: Sequence[Member], notes: list[str]) -> int:
    """Let each segmenter scale frames to the size that its files state.

    Returns the shorter side that is enough for all of them, or 0 if one needs the frames whole.
    """
    for member in members:
        if size := member.training_size:
            member.scaled_to = size
            member.marks.append(f"frames of {size}")
            words = f"a shorter side of {size}" if isinstance(size, int) else "{1} x {0}".format(*size)
            notes.append(f"{member.name} gets frames at {words}, as its files say. CORRUPTION.IMAGE_SIZE sets another.")
    sides = [size if isinstance(size, int) else max(size) for size in (member.training_size for member in members)]
    return max(sides) if all(sides) else 0


def make_ready(member: Member, spec: MemberSpec, probe: Tensor, config: Config) -> None:
    """For a member that has been tried on the `probe`."""
    if spec.provider.is_users_code:
        require_independent(copy_of(member), probe)
    if config["SPEED.CHANNELS_LAST"] in ("always", probe.device.type):
        member.try_channels_last(probe)
