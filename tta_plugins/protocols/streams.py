"""An online stream as plain data: which domains come when, and where the method is reset."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tta_plugins.catalogue import CLEAN, GRADUAL, domain_title
from tta_plugins.utils.files import fingerprint


@dataclass(frozen=True)
class Stream:
    """All that decides which images come, and in what order."""

    setting: str = "continual"
    severities: tuple[int, ...] = (5,)  # none, for a data set without
    seed: int = 1
    count: int = -1  # images per domain; -1 for all
    subset: str = "first"
    shuffle: bool = False
    dirichlet: float = 0.0
    rounds: int = 1
    shuffle_order: bool = False
    peer: str = "none"
    offset: int = 0  # images that are skipped at the start of each domain

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any], has_severities: bool) -> "Stream":
        """From a config's values by their dotted names, as a run has them and as `verify` reads them."""
        return cls(
            setting=keys["SETTING"],
            severities=tuple(keys["CORRUPTION.SEVERITY"]) if has_severities else (),
            seed=keys["RNG_SEED"],
            count=keys["CORRUPTION.NUM_EX"],
            subset=keys["CORRUPTION.SUBSET"],
            shuffle=keys["TEST.SHUFFLE"],
            dirichlet=keys["TEST.DELTA_DIRICHLET"],
            rounds=keys["CORRUPTION.ROUNDS"],
            shuffle_order=keys["CORRUPTION.SHUFFLE_ORDER"],
            peer=keys["PEER"],
            offset=keys.get("CORRUPTION.OFFSET", 0),
        )

    def design(self) -> dict[str, Any]:
        """What runs that differ by seed alone have in common, as a record states it."""
        return {
            "severities": self.levels,
            "images": self.count,
            "subset": self.subset,
            "shuffle": self.shuffle,
            "shuffle_order": self.shuffle_order,
            "rounds": self.rounds,
            "dirichlet": self.dirichlet,
            "nesting": self.peer if self.severity_outside and len(self.levels) > 1 else "marsden",
        } | ({"offset": self.offset} if self.offset else {})

    @property
    def end(self) -> int:
        """How many images a domain must have; -1 if all are taken."""
        return -1 if self.count == -1 else self.offset + self.count

    @property
    def levels(self) -> list[int]:
        """The severities that each corruption goes through."""
        gradual = "gradual" in self.setting and len(self.severities) == 1
        return list(GRADUAL if gradual else self.severities or [0])

    @property
    def severity_outside(self) -> bool:
        return self.peer in ("tent", "cotta")


@dataclass(frozen=True)
class Stage:
    """A stretch of the stream: one domain, or in a mixed stream all of them. Batches never cross stages."""

    domains: tuple[tuple[str, int], ...]  # corruption and severity
    round: int
    reset: bool

    @property
    def title(self) -> str:
        return domain_title(*self.domains[0]) if len(self.domains) == 1 else domain_title("mixed", self.severity)

    @property
    def severity(self) -> int:
        return max(severity for _, severity in self.domains)


def _one_round(stream: Stream, names: list[str]) -> list[tuple[list[tuple[str, int]], bool]]:
    levels = stream.levels
    episodic = "reset_each_shift" in stream.setting
    if "mixed_domains" in stream.setting:
        return [([(name, 0 if name == CLEAN else level) for name in names], False) for level in levels]
    steps = [(place, step) for place in range(len(names)) for step in range(len(levels))]
    severity_outside = stream.severity_outside
    stages = []
    for place, step in sorted(steps, key=lambda pair: pair[::-1]) if severity_outside else steps:
        if names[place] == CLEAN and step:
            continue  # clean images have no severities to go through
        reset = (episodic or (stream.peer == "cotta" and place == 0)) if severity_outside else (episodic and step == 0)
        domain = (names[place], 0 if names[place] == CLEAN else levels[step])
        stages.append(([domain], reset or stream.setting == "offline"))
    return stages


def plan(stream: Stream, names: list[str]) -> list[Stage]:
    if stream.shuffle_order:
        names = [names[index] for index in np.random.RandomState(stream.seed).permutation(len(names))]
    return [
        Stage(tuple(domains), number + 1, reset or (number, position) == (0, 0))
        for number in range(stream.rounds)
        for position, (domains, reset) in enumerate(_one_round(stream, names))
    ]


def stream_fingerprint(
    data: str, stages: Sequence[Stage], split: Sequence[float] | None, orders: Iterable[tuple[np.ndarray, np.ndarray]]
) -> str:
    """Pins the exact samples and resets. `orders` holds, per stage, each sample's domain and its index there."""
    arrays = [array.astype(np.int64).tobytes() for order in orders for array in order]
    return fingerprint(data, [asdict(stage) for stage in stages], split, *arrays)


def open_set_design(keys: Mapping[str, Any]) -> dict[str, Any] | None:
    """As a record states it. None for a stream of known classes alone."""
    if not (keys.get("OPEN_SET.CLASSES") or keys.get("OPEN_SET.DATA_DIR")):
        return None
    return {"classes": sorted(map(str.lower, keys.get("OPEN_SET.CLASSES", []))), "share": keys["OPEN_SET.SHARE"]}
