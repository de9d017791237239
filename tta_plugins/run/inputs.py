"""A run's members and stream, loaded and checked against each other before any adaptation."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tta_plugins.config.loading import Config
from tta_plugins.core.features import CropMethod
from tta_plugins.data import streams
from tta_plugins.data.batches import Batches, Samples, choose_source
from tta_plugins.data.dataset import Request
from tta_plugins.data.folder import Folder
from tta_plugins.data.listing import describe_passed_over, in_number_order
from tta_plugins.data.registry import DATASETS
from tta_plugins.data.streams import order_stage, split_by_class
from tta_plugins.errors import UserError
from tta_plugins.models.anatomy import copy_of, require_independent
from tta_plugins.models.member import Member, Needs
from tta_plugins.models.providers import MemberSpec, common_resize, load_member, parse_member
from tta_plugins.models.zero_shot import frame_of, names_of, prompts_of
from tta_plugins.names import CLEAN, UNLABELLED, name_key
from tta_plugins.records.health import require_class_order
from tta_plugins.run import device, plan
from tta_plugins.utils.files import user_path


def _places(names: Sequence[str], member: Member) -> list[int | None]:
    """For each name, the one output that the member calls so. "tabby, tabby cat" answers to either name."""
    by_name: dict[str, set[int]] = {}
    for place, own in enumerate(member.class_names):
        for spelling in (own, *own.split(",")):
            by_name.setdefault(name_key(spelling), set()).add(place)
    return [min(found) if len(found := by_name.get(name_key(name), set())) == 1 else None for name in names]


def _all_named(places: list[int | None]) -> bool:
    return bool(places) and None not in places and len(set(places)) == len(places)


def with_unused_classes(names: Sequence[str], members: Sequence[Member]) -> list[str]:
    """All the classes of a member that names these among others, or else none."""
    for member in members:
        if _all_named(places := _places(names, member)) and len(places) < len(member.class_names):
            spelled = dict(zip(places, names, strict=True))
            whole = [spelled.get(place, own) for place, own in enumerate(member.class_names)]
            return [name if whole.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(whole)]
    return []


def match_by_name(names: Sequence[str], member: Member, is_stated: bool) -> list[str]:
    """Put the member's outputs in the order of the data's classes, where both have names. Returns lines for the log."""
    present = range(len(member.class_names)) if member.class_mask is None else member.class_mask.tolist()
    if len(names) != len(present):
        return []
    places = _places(names, member)
    moved = [name for name, place, now in zip(names, places, present, strict=True) if place not in (now, None)]
    if moved and _all_named(places):
        member.set_class_mask([place for place in places if place is not None])
        member.marks.append(f"order {places}")
        return [f"{member.name} has its classes in another order than the data, so they are matched by name."]
    if moved and not is_stated:
        raise UserError(
            f"{member.name} has '{moved[0]}' in another place than the data has, and not all names match. Rename the "
            "folders, or list them in the member's order in CORRUPTION.CLASSES."
        )
    return []


def require_known_order(names: Sequence[str], members: Sequence[Member]) -> None:
    """For class folders whose order the user has not stated."""
    unsure = [member for member in members if not member.prompts_hash and not _all_named(_places(names, member))]
    if unsure and list(names) != in_number_order(names):
        raise UserError(
            f"The class folders are numbered, and {unsure[0].name} may count them by number, or as text as "
            f"torchvision's ImageFolder does ({', '.join(names[:12])}). Give their order in CORRUPTION.CLASSES."
        )


def require_domains(domains: Sequence[str], classes: int, members: Sequence[Member]) -> None:
    """For folders without labels that the user has not named as domains."""
    named = any(_all_named(_places(domains, member)) for member in members)
    numbered = all(re.fullmatch(r"n?\d+", name) for name in domains)
    if len(domains) > 1 and (len(domains) == classes or named or numbered):
        raise UserError(
            f"The {len(domains)} folders in DATA_DIR look like classes. If so, put them in one domain's folder, as in "
            "DATA_DIR/<domain>/<class>/<image>. If they are domains without labels, name them in CORRUPTION.TYPE."
        )


_LARGEST_WHOLE = 1024  # pixels of the shorter side


class Inputs:
    def __init__(self, config: Config, only_to_check: bool = False) -> None:
        """`only_to_check` stays on the CPU, and changes none of the process's settings."""
        self.config, self.cfg = config, config.cfg
        cfg = self.cfg
        self.device = torch.device("cpu") if only_to_check else device.prepare(cfg)
        # Names are checked before any long download.
        self.specs = [parse_member(item, config.dataset.family, cfg.MODEL.WEIGHTS) for item in config.member_items()]
        request, self.notes = plan.request_of(config), list[str]()
        if not config.dataset.segments:  # whose frames keep their size
            request = plan.request_of(config, *common_resize(self.specs, config.dataset.resizes_as_published))
        self.stream, self.names = config.stream, config.dataset.domain_names(request)
        self.stages = streams.plan(self.stream, self.names)
        self._open(request)
        self.members = [self._load(spec) for spec in self.specs]
        counts = self._try_members()
        wider = self._wider_class_names()
        self.widened_classes = wider if len(wider) in counts else []
        if self.widened_classes:
            self._open(replace(request, class_names=wider))
            self.notes.clear()  # the members are tried again
            # A zero-shot member has only the classes that it was told of.
            self.members = [
                self._load(spec) if member.prompts_hash else member
                for spec, member in zip(self.specs, self.members, strict=True)
            ]
            counts = self._try_members()
        self.classes = self._agreed(counts)
        self._match_classes()
        if (passed_over := self.dataset.passed_over) is not None:
            self.notes.append(describe_passed_over(passed_over))
        self.clean = self.samples(((CLEAN, 0),)) if cfg.TEST.CLEAN_AFTER else None
        stream, count = [self.samples(stage.domains) for stage in self.stages], cfg.SOURCE.NUM_SAMPLES
        with_labels = config.method.needs_source_labels
        self.source = choose_source(self.dataset, stream, count, with_labels) if config.needs_source else None
        # A method that makes crops of its own gets each photograph alone and uncropped. The members then frame it.
        views = config.method_arguments().get("views", 2)
        self.takes_whole_images = issubclass(config.method, CropMethod) and views > 1
        for member in self.members if self.takes_whole_images else ():
            member.frame = member.frame or frame_of(self.image_shape, request.resize_crop)

    def _wider_class_names(self) -> list[str]:
        """A folder may hold only some of the classes that the members know."""
        if not issubclass(self.config.dataset, Folder) or self.cfg.CORRUPTION.CLASSES or self.cfg.OPEN_SET.CLASSES:
            return []
        known = list(self.dataset.wider_class_names)
        return known or with_unused_classes(self.dataset.class_names, self.members)

    def _match_classes(self) -> None:
        keys, names = self.cfg.CORRUPTION, self.dataset.class_names
        if self.dataset.segments:
            for samples in self._samples.values():  # so that a bad mask ends the run now
                for domain, index in zip(samples.domains, samples.indices, strict=True):
                    samples.sources[domain].mask(index, self.classes)
            return
        if self.dataset.is_users and not keys.CLASSES:
            require_known_order(names, self.members)
        if not keys.TYPE and all((self.samples(stage.domains).labels == UNLABELLED).all() for stage in self.stages):
            require_domains(self.names, self.classes, self.members)
        for member in self.members:
            if member.class_names:
                self.notes += match_by_name(names, member, is_stated=bool(keys.CLASSES))

    @property
    def class_names(self) -> list[str]:
        stated = (self.dataset.class_names, self.members[0].class_names, list(map(str, range(self.classes))))
        return next(names for names in stated if len(names) == self.classes)

    def require_class_order(self, title: str, predicted: np.ndarray, labels: np.ndarray) -> None:
        """Unless the user has stated it, in a key or in a data set's class, or the weights are the published ones."""
        is_stated = self.cfg.CORRUPTION.CLASSES or self.config.dataset.name not in DATASETS
        if not is_stated and (self.dataset.is_users or not all(member.published for member in self.members)):
            advice = "Give their order in CORRUPTION.CLASSES." if self.dataset.is_users else "Give them `class_names`."
            require_class_order(title, predicted, labels, advice)

    def _open(self, request: Request) -> None:
        self.dataset = plan.dataset_of(self.config, request)
        self._samples: dict[tuple[tuple[str, int], ...], Samples] = {}
        for stage in self.stages:
            labels = self.samples(stage.domains).labels
            is_sorted = 0 < np.count_nonzero(np.diff(labels)) < len(labels) / 10 and not self.dataset.segments
            if self.cfg.SETTING == "offline":
                split_by_class(labels, self.cfg.OFFLINE.SPLIT, self.cfg.RNG_SEED)
            elif is_sorted and "correlated" not in self.cfg.SETTING:
                message = "The stream is sorted by label, which ruins batch statistics. Set TEST.SHUFFLE True."
                warnings.warn(message, stacklevel=1)

    def _size_images_for(self, member: Member, probe: Tensor) -> int:
        """A folder's images are read for the largest member, and scaled for the others. Returns its class count."""
        size_is_free = not self.dataset.side and not self.cfg.CORRUPTION.IMAGE_SIZE
        if member.frame:
            return member.count_classes(probe)
        member.resized_to = member.side if size_is_free and not self.dataset.segments else 0
        count = member.fit_to(probe)
        member.read_outputs(probe)
        if member.segments != self.dataset.segments:
            wanted = "a segmenter" if self.dataset.segments else "a classifier. See cfgs/segmentation_folder"
            raise UserError(f"{member.name} does not suit {self.dataset.title}, which needs {wanted}.")
        if not size_is_free and not member.segments and member.side and probe.shape[2:] != (member.side,) * 2:
            gets = "them scaled to that" if member.resized_to else "them as they are"
            self.notes.append(f"{member.name} was made for images of {member.side} pixels, and gets {gets}.")
        return count

    def _load(self, spec: MemberSpec) -> Member:
        weights_dir = user_path(self.cfg.MODEL.WEIGHTS_DIR) if self.cfg.MODEL.WEIGHTS_DIR else None
        whole = getattr(self.dataset, "whole", self.dataset)  # with any held-out classes
        count = 0 if whole.class_mask else self.dataset.classes
        keys, cache = self.config.values, user_path(self.cfg.CKPT_DIR)
        names, prompts = lambda: names_of(keys, self.dataset.class_names), lambda: prompts_of(keys)
        needs = Needs(count, cache, weights_dir, names, prompts, self.device, self.dataset.segments)
        wider = len(self.dataset.wider_class_names) if spec.checkpoint else 0
        if larger := wider or (whole.classes if whole.classes > count > 0 else 0):
            with suppress(UserError):  # its head may as well have only the stream's classes
                return load_member(spec, needs._replace(classes=larger)).to(self.device)
        return load_member(spec, needs).to(self.device)

    def _mask(self, member: Member, outputs: int) -> int:
        """Returns its class count. A member that has only the data set's classes needs no mask."""
        mask = self.dataset.class_mask
        if not mask or outputs <= max(mask) or self.dataset.masked_from not in (0, outputs):
            return outputs
        member.set_class_mask(mask)
        if self.cfg.OPEN_SET.CLASSES:
            message = "has the held-out classes. Their outputs are dropped, but its features were trained on them."
            warnings.warn(f"{member.name} {message}", stacklevel=1)
        return len(mask)

    def _try_members(self) -> list[int]:
        """Run each member on the stream's first image, and return their class counts."""
        first = self.samples(self.stages[0].domains)
        image = torch.tensor(first.sources[first.domains[0]][first.indices[0]].copy(), device=self.device)
        probe = image.permute(2, 0, 1).repeat(2, 1, 1, 1) / 255
        self.image_shape = list(probe.shape[2:])
        counts = [self._mask(member, self._size_images_for(member, probe)) for member in self.members]
        for spec, member in zip(self.specs, self.members, strict=True):
            if spec.provider.is_users_code:
                require_independent(copy_of(member), probe)
        if self.cfg.SPEED.CHANNELS_LAST in ("always", self.device.type):
            for member in self.members:
                member.try_channels_last(probe)
        return counts

    def _agreed(self, counts: list[int]) -> int:
        expected = self.dataset.classes
        if len({*counts, expected or counts[0]}) > 1:
            listed = ", ".join(f"{member.name} has {n}" for member, n in zip(self.members, counts, strict=True))
            hint = "" if self.dataset.corruptions else " List them all in CORRUPTION.CLASSES."
            in_data = f" The data has {expected}.{hint}" if expected else ""
            raise UserError(f"The class counts differ: {listed}.{in_data}")
        return counts[0]

    def samples(self, domains: tuple[tuple[str, int], ...]) -> Samples:
        if domains not in self._samples:
            sources = [self.dataset.domain(*domain) for domain in domains]
            samples = Samples(sources, *order_stage([s.labels for s in sources], self.stream, self.dataset.classes))
            for number, source in enumerate(sources):
                source.require(samples.indices[samples.domains == number])
            self._samples[domains] = samples
        return self._samples[domains]

    def source_batches(self, size: int) -> Sequence[Any]:
        with_labels = self.config.method.needs_source_labels
        return replace(self.batches(self.source, size), with_labels=with_labels) if self.source else ()

    def stream_batches(self, samples: Samples, size: int) -> Batches:
        if not self.takes_whole_images:
            return self.batches(samples, size)
        most = self.cfg.CORRUPTION.IMAGE_SIZE or _LARGEST_WHOLE
        uncropped = replace(samples, sources=[source.uncropped(most) for source in samples.sources])
        return Batches(uncropped, 1, self.device, self.cfg.TEST.NUM_WORKERS, any_shape=True)

    def batches(self, samples: Samples, size: int) -> Batches:
        return Batches(samples, size, self.device, self.cfg.TEST.NUM_WORKERS, size == 1 and self.dataset.segments)
