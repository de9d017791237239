"""A run's members and stream, loaded and checked before any adaptation."""

import warnings

import numpy as np
import torch

from tta_plugins import machine
from tta_plugins.catalogue import CLEAN
from tta_plugins.config.loading import Config
from tta_plugins.data.batches import Batches, Samples
from tta_plugins.data.folder import domain_names
from tta_plugins.data.opening import open_dataset
from tta_plugins.errors import UserError
from tta_plugins.models.providers import load_member, parse_member
from tta_plugins.protocols import streams
from tta_plugins.protocols.ordering import order_stage
from tta_plugins.protocols.splits import split_by_class


def names_and_stages(config: Config) -> tuple[list[str], list[streams.Stage]]:
    cfg = config.cfg
    names = domain_names(cfg) if cfg.CORRUPTION.DATASET == "folder" else list(cfg.CORRUPTION.TYPE)
    return names, streams.plan(cfg, names)


class Inputs:
    def __init__(self, config: Config) -> None:
        self.config, self.cfg = config, config.cfg
        cfg = self.cfg
        self.device = machine.prepare(cfg)
        self.specs = [parse_member(item, cfg) for item in config.member_items()]  # before any long download
        self.names, self.stages = names_and_stages(config)
        self.dataset = open_dataset(cfg, max(spec.side for spec in self.specs))
        self._samples: dict[tuple[tuple[str, int], ...], Samples] = {}
        for stage in self.stages:
            self._check(self.samples(stage.domains))
        self.clean = self.samples(((CLEAN, 0),)) if cfg.TEST.CLEAN_AFTER else None
        self.source = self._source() if config.method.needs_source(config.method_arguments()) else None
        self.members = [load_member(spec, cfg, self.dataset.classes).to(self.device) for spec in self.specs]
        self.classes = self._try_members()

    def _try_members(self) -> int:
        """Run each member on the stream's first image, and return the class count that they all must have."""
        first, classes = self.samples(self.stages[0].domains), self.dataset.classes
        image = torch.tensor(first.sources[first.domains[0]][first.indices[0]], device=self.device)
        probe = image.permute(2, 0, 1).repeat(2, 1, 1, 1) / 255
        counts = [member.count_classes(probe) for member in self.members]
        if len({*counts, classes or counts[0]}) > 1:
            listed = ", ".join(f"{member.name} has {n}" for member, n in zip(self.members, counts, strict=True))
            hint = " List them all in CORRUPTION.CLASSES." if self.cfg.CORRUPTION.DATASET == "folder" else ""
            raise UserError(f"The class counts differ: {listed}." + f" The data has {classes}.{hint}" * bool(classes))
        if self.cfg.SPEED.CHANNELS_LAST in ("always", self.device.type):
            for member in self.members:
                member.try_channels_last(probe)
        return counts[0]

    def samples(self, domains: tuple[tuple[str, int], ...]) -> Samples:
        if domains not in self._samples:
            sources = [self.dataset.domain(*domain) for domain in domains]
            samples = Samples(sources, *order_stage([s.labels for s in sources], self.cfg, self.dataset.classes))
            for number, source in enumerate(sources):
                source.require(samples.indices[samples.domains == number])
            self._samples[domains] = samples
        return self._samples[domains]

    def _check(self, samples: Samples) -> None:
        labels = samples.labels
        if self.cfg.SETTING == "offline":
            split_by_class(labels, self.cfg.OFFLINE.SPLIT, self.cfg.RNG_SEED)
        elif "correlated" not in self.cfg.SETTING and 0 < np.count_nonzero(np.diff(labels)) < len(labels) / 10:
            message = "The images come class by class, which ruins batch statistics. Set TEST.SHUFFLE True."
            warnings.warn(message, stacklevel=1)

    def _source(self) -> Samples:
        images, count = self.dataset.source(), self.cfg.SOURCE.NUM_SAMPLES
        if count > len(images):
            raise UserError(f"SOURCE.NUM_SAMPLES is {count}, but there are only {len(images)} clean images.")
        first = len(images) - count
        same_rows = self.cfg.CLEAN_DIR or self.cfg.CORRUPTION.DATASET == "imagenetc"
        if same_rows and any(samples.indices.max() >= first for samples in self._samples.values()):
            message = f"The method reads the last {count} clean images, whose corrupted versions the stream may hold."
            warnings.warn(message, stacklevel=1)
        return Samples.of(images, np.arange(first, len(images)))

    def batches(self, samples: Samples, size: int) -> Batches:
        return Batches(samples, size, self.device, self.cfg.TEST.NUM_WORKERS)
