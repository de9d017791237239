"""The user's model, loaded and tried on the first frames, and how frames are brought to its size."""

import itertools
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from tta_plugins.config.config import Config
from tta_plugins.data.images import fit_photo, shrunk
from tta_plugins.errors import UserError
from tta_plugins.models.member import Member
from tta_plugins.models.providers import common_resize, load_member, parse_member
from tta_plugins.predict.frames import Frames
from tta_plugins.run import members as loading
from tta_plugins.run.class_order import match_by_name
from tta_plugins.tasks.registry import USUAL_TASK

_LOOKED_AT = 50  # frames, for their commonest size


class Model(NamedTuple):
    member: Member
    fit: Callable[[Image.Image], Image.Image]
    class_names: list[str]
    notes: list[str]


def as_images(pixels: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.tensor(pixels).to(device).permute(0, 3, 1, 2) / 255


def _class_names(stated: list[str], member: Member, count: int) -> list[str]:
    if stated and len(stated) != count:
        raise UserError(f"The class counts differ: {member.name} has {count}, and --classes names {len(stated)}.")
    return next(names for names in (stated, member.class_names, list(map(str, range(count)))) if len(names) == count)


def load_model(config: Config, frames: Frames, device: torch.device) -> Model:
    (item,), stated, side = config.member_items(), config["CORRUPTION.CLASSES"], config["CORRUPTION.IMAGE_SIZE"]
    spec = parse_member(item, "", config["MODEL.WEIGHTS"])
    if (first := next(iter(frames), None)) is None:
        raise UserError("\n".join(["Nothing could be read.", *frames.failures.values()]))
    task = spec.provider.task(spec.name) or USUAL_TASK
    member = load_member(spec, loading.needs_of(config, stated, len(stated), device, task)).to(device)
    member.outputs.are_multi_label = config["MODEL.MULTI_LABEL"]
    own_side, resize_crop = common_resize([spec], as_published=False) if task.resizes_images else (0, None)

    size = (side or own_side,) * 2
    if not any(size):
        size = Counter(frame.picture.size for frame in itertools.islice(frames, _LOOKED_AT)).most_common(1)[0][0]
    fit = partial(fit_photo, size, resize_crop=resize_crop) if resize_crop else partial(shrunk, side)
    if task.resizes_images:  # it may yet turn out to be a segmenter
        probe = as_images(np.stack([np.asarray(fit(first.picture))] * 2), device)
        member.fit_to(probe) if member.frame is None else member.count_classes(probe)
        task = member.inspect(probe)
    notes: list[str] = []
    if not task.resizes_images:
        member.resized_to = 0
        fit = partial(shrunk, side or loading.size_frames_for([member], notes))
    probe = as_images(np.stack([np.asarray(fit(first.picture))] * 2), device)
    count = member.fit_to(probe) if member.frame is None else member.count_classes(probe)
    member.inspect(probe)
    loading.make_ready(member, spec, probe, config)
    if stated and member.class_names:
        notes += match_by_name(stated, member, is_stated=True)
    return Model(member, fit, _class_names(stated, member, count), notes)
