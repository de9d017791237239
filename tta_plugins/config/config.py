"""A checked config, and what follows from its values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import yaml

from tta_plugins.catalogue import TITLES, revision_of_run, run_name
from tta_plugins.config import keys
from tta_plugins.config.files import nest
from tta_plugins.core.adapter import Schedule
from tta_plugins.core.method import Method
from tta_plugins.core.optim import Optim
from tta_plugins.data.dataset import Dataset
from tta_plugins.data.registry import dataset_class
from tta_plugins.data.streams import Stream
from tta_plugins.declarations import Option, argument_defaults, options_of
from tta_plugins.names import OPTIM_FIELDS, SCHEDULE_KEYS, plain_name
from tta_plugins.tasks.registry import TASKS
from tta_plugins.tasks.task import Task


@dataclass(frozen=True)
class Config:
    """`config["TEST.BATCH_SIZE"]` gives a value. `values` holds all the keys that this run reads."""

    values: dict[str, Any]
    method: type[Method]
    notes: tuple[str, ...]  # for the log

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    @property
    def dataset(self) -> type[Dataset]:
        return dataset_class(self["CORRUPTION.DATASET"])

    @cached_property
    def task(self) -> Task:
        return TASKS[self.dataset.task]

    @cached_property
    def stream(self) -> Stream:
        return Stream(self.values, bool(self.dataset.severities))

    @property
    def revision(self) -> int:
        return revision_of_run(self.method.revision, self.values)

    @property
    def title(self) -> str:
        """Of its row in a paper."""
        name = run_name(self.values)
        own_title = "" if self["DESC"] else vars(self.method).get("title")  # a subclass does not inherit it
        return TITLES.get(name) or own_title or plain_name(name)

    @property
    def own_keys(self) -> dict[str, Option]:
        return keys.own_keys(self.method, self["MODEL.ADD_VIEWS"])

    @property
    def has_optimizer(self) -> bool:
        return "optim" in argument_defaults(self.method)

    @property
    def method_keys(self) -> set[str]:
        """All that set up the method, as against the data, the stream and the run."""
        found = {*self.own_keys, *SCHEDULE_KEYS, "MODEL.COMBINE", "MODEL.ADD_VIEWS", "MIXED_PRECISION"}
        if self.has_optimizer:
            found |= {*OPTIM_FIELDS, "OPTIM.VIT_LR"}
        if "chunk_size" in argument_defaults(self.method):
            found.add("SPEED.CHUNK_SIZE")
        return found

    @property
    def optim(self) -> Optim:
        return Optim(**{field: self[key] for key, field in OPTIM_FIELDS.items()}, vit_lr=self["OPTIM.VIT_LR"])

    @property
    def schedule(self) -> Schedule:
        takes_own_steps = "OPTIM.STEPS" in self.own_keys
        is_for_single_images = self["TEST.WINDOW_LENGTH"] > 1 or self["MODEL.EPISODIC"]
        return Schedule(
            steps=1 if takes_own_steps else self["OPTIM.STEPS"],
            reset_each_batch=self["MODEL.EPISODIC"],
            reset_after=self["MODEL.RESET_AFTER_NUM_UPDATES"],
            window=self["TEST.WINDOW_LENGTH"],
            mixed_precision=self["MIXED_PRECISION"],
            one_by_one=is_for_single_images and self["TEST.BATCH_SIZE"] == 1,
        )

    @property
    def needs_source(self) -> bool:
        return self.method.needs_source(self.method_arguments())

    def to_yaml(self) -> str:
        filled = {key: value for key, value in self.values.items() if value != []}
        return yaml.safe_dump(nest(filled), allow_unicode=True, sort_keys=False)

    def method_arguments(self) -> dict[str, Any]:
        return {argument: self[option.key.upper()] for argument, option in options_of(self.method).items()}

    def member_items(self) -> list[Any]:
        name = self["MODEL.ARCH"]
        if not name:
            return list(self["MODEL.MEMBERS"])
        if self["MODEL.USE_CLIP"] and ":" not in name:
            name = f"open_clip:{name}:{self['MODEL.WEIGHTS']}"
        return [{"ARCH": name, "CHECKPOINT": self["MODEL.CKPT_PATH"]}]
