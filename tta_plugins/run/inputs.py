"""A run's members and stream, loaded and checked against each other before any adaptation."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tta_plugins.config.config import Config
from tta_plugins.core.ensemble import stacked
from tta_plugins.core.features import CropMethod
from tta_plugins.data import streams
from tta_plugins.data.batches import Batches, Samples, SourceSamples, choose_source
from tta_plugins.data.dataset import Request
from tta_plugins.data.folder import Folder
from tta_plugins.data.images import ArrayImages, Images
from tta_plugins.data.listing import describe_passed_over
from tta_plugins.data.registry import DATASETS
from tta_plugins.data.streams import order_stage, split_by_class
from tta_plugins.errors import UserError
from tta_plugins.metrics.scores import Columns
from tta_plugins.models.member import Member
from tta_plugins.models.providers import MemberSpec, common_resize, load_member, parse_member
from tta_plugins.models.zero_shot import frame_of
from tta_plugins.names import CLEAN, UNLABELLED
from tta_plugins.run import device, plan
from tta_plugins.run.class_order import match_by_name, require_domains, require_known_order, with_unused_classes
from tta_plugins.run.members import make_ready, needs_of, size_frames_for
from tta_plugins.utils.files import fingerprint, user_path

_CALIBRATION_BATCH = 64
_LARGEST_WHOLE = 1024  # pixels of the shorter side


class Inputs:
    def __init__(self, config: Config, only_to_check: bool = False) -> None:
        """`only_to_check` stays on the CPU, and changes none of the process's settings."""
        self.config, self.task, self.stream = config, config.task, config.stream
        self.notes: list[str] = []  # for the log
        self.device = torch.device("cpu") if only_to_check else device.prepare(config)
        # Names are checked before any long download.
        family, tag = config.dataset.family, config["MODEL.WEIGHTS"]
        self.specs = [parse_member(item, family, tag) for item in config.member_items()]
        for spec in self.specs:
            spec.provider.task(spec.name)  # which refuses a detector
        request = plan.request_of(config)
        if self.task.resizes_images:
            request = plan.request_of(config, *common_resize(self.specs, config.dataset.resizes_as_published))
        self.names = config.dataset.domain_names(request)
        self.stages = streams.plan(self.stream, self.names)
        self._open(request)
        self._load_members(request)
        self._match_classes()
        self._calibrate()
        if self.dataset.passed_over is not None:
            self.notes.append(describe_passed_over(self.dataset.passed_over))
        self.clean = self._clean_samples() if config["TEST.CLEAN_AFTER"] else None
        self.source = self._choose_source() if config.needs_source else None
        # A method that makes crops of its own gets each photograph alone and uncropped. The members then frame it.
        self.takes_whole_images = issubclass(config.method, CropMethod) and config.method_arguments()["views"] > 1
        if self.takes_whole_images:
            for member in self.members:
                member.frame = member.frame or frame_of(self.image_shape, request.resize_crop)
        self.takes_file_size = config.method.learns_at_file_size and bool(self.dataset.shrinks_to)
        for member in self.members if self.takes_file_size else ():
            member.scaled_to, member.antialias = min(self.image_shape), False

    def _load_members(self, request: Request) -> None:
        """If they know more classes than a folder holds, the data is opened again with all of those."""
        self.members = [self._load(spec) for spec in self.specs]
        if self.dataset.has_users_masks and not request.side and (side := size_frames_for(self.members, self.notes)):
            self._open(replace(request, side=side))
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

    @torch.no_grad()
    def _classify(self, pixels: np.ndarray) -> np.ndarray:
        """By the members' mean logits, whatever the run's rule and precision, so that all methods get one stream."""
        images = Samples.of(ArrayImages(pixels, np.zeros(len(pixels), int)), np.arange(len(pixels)))
        logits = (stacked(member(each) for member in self.members) for each in self.batches(images, _CALIBRATION_BATCH))
        return torch.cat([each.sum(0).argmax(1) for each in logits]).cpu().numpy()

    def _calibrate(self) -> None:
        if self.dataset.drifts:
            members = fingerprint([member.weights_hash() for member in self.members], self.image_shape)
            self.notes += self.dataset.calibrate(self._classify, members, user_path(self.config["CKPT_DIR"]))

    def _clean_samples(self) -> Samples:
        if self.dataset.drifts:
            return Samples.of(clean := self.dataset.clean(), np.arange(len(clean)))
        return self.samples(streams.Stage(((CLEAN, 0),), round=1, reset=False))

    def _choose_source(self) -> SourceSamples:
        stream = [self.samples(stage) for stage in self.stages]
        with_labels = self.config.method.needs_source_labels
        return choose_source(self.dataset, stream, self.config["SOURCE.NUM_SAMPLES"], with_labels)

    def _wider_class_names(self) -> list[str]:
        """A folder may hold only some of the classes that the members know."""
        if (
            not issubclass(self.config.dataset, Folder)
            or self.config["CORRUPTION.CLASSES"]
            or self.config["OPEN_SET.CLASSES"]
        ):
            return []
        known = list(self.dataset.wider_class_names)
        return known or with_unused_classes(self.dataset.class_names, self.members)

    def _match_classes(self) -> None:
        names, is_stated = self.dataset.class_names, bool(self.config["CORRUPTION.CLASSES"])
        self._settle_masks()
        if issubclass(self.config.dataset, Folder):
            self._require_clear_layout(is_stated)
        for member in self.members:
            if member.class_names:
                self.notes += match_by_name(names, member, is_stated)

    def _settle_masks(self) -> None:
        used: dict[Images, np.ndarray] = {}
        for samples in self._samples.values():
            used |= {images: samples.indices[samples.domains == n] for n, images in enumerate(samples.sources)}
        reduce_labels = any(member.reduces_labels for member in self.members)
        self.notes += self.dataset.settle_masks(used, self.classes, reduce_labels)

    def _require_clear_layout(self, classes_are_stated: bool) -> None:
        if not classes_are_stated:
            require_known_order(self.dataset.class_names, self.members)
        is_unlabelled = all((samples.labels == UNLABELLED).all() for samples in self._samples.values())
        if is_unlabelled and not self.config["CORRUPTION.TYPE"]:
            require_domains(self.names, self.classes, self.members)

    @property
    def class_names(self) -> list[str]:
        stated = (self.dataset.class_names, self.members[0].class_names, list(map(str, range(self.classes))))
        return next(names for names in stated if len(names) == self.classes)

    def require_class_order(self, title: str, columns: Columns) -> None:
        """Unless the user has stated it, in a key or in a data set's class, or the weights are the published ones."""
        order_key = "MASKS.VALUES" if self.dataset.has_users_masks else "CORRUPTION.CLASSES"
        is_stated = self.config[order_key] or self.config.dataset.name not in DATASETS
        if not is_stated and (self.dataset.is_users or not all(member.published for member in self.members)):
            advice = "Give their order in CORRUPTION.CLASSES." if self.dataset.is_users else "Give them `class_names`."
            self.task.require_class_order(title, columns, self.config["MODEL.COMBINE"], advice)

    def _open(self, request: Request) -> None:
        self.dataset = plan.dataset_of(self.config, request)
        self._samples: dict[streams.Stage, Samples] = {}
        for stage in self.stages:
            labels = self.samples(stage).labels
            is_sorted = 0 < np.count_nonzero(np.diff(labels)) < len(labels) / 10
            if self.config["SETTING"] == "offline":
                split_by_class(labels, self.config["OFFLINE.SPLIT"], self.config["RNG_SEED"])
            elif is_sorted and "correlated" not in self.config["SETTING"]:
                message = "The stream is sorted by label, which ruins batch statistics. Set TEST.SHUFFLE True."
                warnings.warn(message, stacklevel=1)

    def _size_images_for(self, member: Member, probe: Tensor) -> int:
        """A folder's images are read for the largest member, and scaled for the others. Returns its class count."""
        size_is_free = not self.dataset.side and not self.config["CORRUPTION.IMAGE_SIZE"]
        if member.frame:
            return member.count_classes(probe)
        member.resized_to = member.side if size_is_free and self.task.resizes_images else 0
        count = member.fit_to(probe)
        if not size_is_free and self.task.resizes_images and member.side and probe.shape[2:] != (member.side,) * 2:
            gets = "them scaled to that" if member.resized_to else "them as they are"
            self.notes.append(f"{member.name} was made for images of {member.side} pixels, and gets {gets}.")
        return count

    def _load(self, spec: MemberSpec) -> Member:
        whole = getattr(self.dataset, "whole", self.dataset)  # with any held-out classes
        classes = 0 if whole.class_mask else self.dataset.classes
        needs = needs_of(self.config, self.dataset.class_names, classes, self.device, self.task)
        more_classes = len(self.dataset.wider_class_names) if spec.checkpoint else 0
        if not more_classes and whole.classes > needs.classes > 0:
            more_classes = whole.classes
        if more_classes:
            with suppress(UserError):  # its head may as well have only the stream's classes
                return load_member(spec, needs._replace(classes=more_classes)).to(self.device)
        return load_member(spec, needs).to(self.device)

    def _mask(self, member: Member, outputs: int) -> int:
        """Returns its class count. A member that has only the data set's classes needs no mask."""
        mask = self.dataset.class_mask
        if not mask or outputs <= max(mask) or self.dataset.masked_from not in (0, outputs):
            return outputs
        member.set_class_mask(mask)
        if self.config["OPEN_SET.CLASSES"]:
            message = "has the held-out classes. Their outputs are dropped, but its features were trained on them."
            warnings.warn(f"{member.name} {message}", stacklevel=1)
        return len(mask)

    def _try_members(self) -> list[int]:
        """Run each member on the stream's first image, and return their class counts."""
        first = self.samples(self.stages[0])
        image = torch.tensor(first.sources[first.domains[0]].example(first.indices[0]).copy(), device=self.device)
        probe = image.permute(2, 0, 1).repeat(2, 1, 1, 1) / 255
        self.image_shape = list(probe.shape[2:])
        counts = [self._mask(member, self._size_images_for(member, probe)) for member in self.members]
        for spec, member in zip(self.specs, self.members, strict=True):
            member.outputs.are_multi_label |= self.config["MODEL.MULTI_LABEL"]
            if member.inspect(probe) != self.task:
                raise UserError(
                    f"{member.name} is {member.task.model_noun}, and {self.dataset.title} needs "
                    f"{self.task.model_noun}. `tta-benchmark list` shows the configs for other data, and `predict` "
                    "takes any model."
                )
            make_ready(member, spec, probe, self.config)
        return counts

    def _agreed(self, counts: list[int]) -> int:
        expected = self.dataset.classes
        if len({*counts, expected or counts[0]}) > 1:
            listed = ", ".join(f"{member.name} has {n}" for member, n in zip(self.members, counts, strict=True))
            hint = "" if self.dataset.corruptions else " List them all in CORRUPTION.CLASSES."
            in_data = f" The data has {expected}.{hint}" if expected else ""
            raise UserError(f"The class counts differ: {listed}.{in_data}")
        return counts[0]

    def samples(self, stage: streams.Stage) -> Samples:
        # Only a recurring stream has another order in each round.
        stage = replace(stage, round=stage.round if self.stream.setting == "recurring" else 1, reset=False)
        if stage not in self._samples:
            sources = [self.dataset.domain(*domain) for domain in stage.domains]
            order = order_stage([source.labels for source in sources], self.stream, self.dataset.classes, stage.round)
            samples = Samples(sources, *order)
            for number, source in enumerate(sources):
                source.require(samples.indices[samples.domains == number])
            self._samples[stage] = samples
        return self._samples[stage]

    def source_batches(self, size: int) -> Sequence[Any]:
        with_labels = self.config.method.needs_source_labels
        return replace(self.batches(self.source, size), with_labels=with_labels) if self.source else ()

    def stream_batches(self, samples: Samples, size: int) -> Batches:
        if self.takes_file_size:
            return self.batches(replace(samples, sources=[source.uncropped(0) for source in samples.sources]), size)
        if not self.takes_whole_images:
            return self.batches(samples, size)
        most = self.config["CORRUPTION.IMAGE_SIZE"] or _LARGEST_WHOLE
        uncropped = replace(samples, sources=[source.uncropped(most) for source in samples.sources])
        return Batches(uncropped, 1, self.device, self.config["TEST.NUM_WORKERS"], any_shape=True)

    def batches(self, samples: Samples, size: int) -> Batches:
        any_shape = size == 1 and not self.task.resizes_images
        return Batches(samples, size, self.device, self.config["TEST.NUM_WORKERS"], any_shape)
