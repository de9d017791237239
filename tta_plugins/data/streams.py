"""A stream as plain data: which domains and images come when, and where the method is reset."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tta_plugins.errors import UserError
from tta_plugins.names import CLEAN, GRADUAL, SPLITS, UNKNOWN, UNLABELLED, domain_title
from tta_plugins.utils.files import fingerprint

_DRIFT_KEYS = {"level": "CCC.LEVEL", "speed": "CCC.SPEED", "parts": "CCC.PARTS", "held_out": "CCC.HELD_OUT"}


class Stream:
    """All that decides which images come, and in what order."""

    def __init__(self, keys: Mapping[str, Any], has_severities: bool) -> None:
        """From a config's values by their dotted names, as a run has them and as `verify` reads them."""
        self.setting, self.peer, self.seed = keys["SETTING"], keys["PEER"], keys["RNG_SEED"]
        self.count, self.subset = keys["CORRUPTION.NUM_EX"], keys["CORRUPTION.SUBSET"]
        self.offset = keys.get("CORRUPTION.OFFSET", 0)
        self.end = -1 if self.count == -1 else self.offset + self.count  # how many images a domain must have
        self.shuffle, self.dirichlet = keys["TEST.SHUFFLE"], keys["TEST.DELTA_DIRICHLET"]
        self.rounds, self.shuffle_order = keys["CORRUPTION.ROUNDS"], keys["CORRUPTION.SHUFFLE_ORDER"]
        severities = keys["CORRUPTION.SEVERITY"] if has_severities else []
        is_gradual = "gradual" in self.setting and len(severities) == 1
        self.levels = list(GRADUAL if is_gradual else severities or [0])  # that each corruption goes through
        self.batch_size, self.imbalance = keys["TEST.BATCH_SIZE"], keys.get("TEST.IMBALANCE", 1.0)
        self.drift = {name: keys[key] for name, key in _DRIFT_KEYS.items() if key in keys}
        self.thins_classes = self.imbalance > 1 and not self.drift  # CCC thins the images that it draws from
        self.takes_first = self.subset == "first" and not self.thins_classes
        self.severity_outside = self.peer in ("tent", "cotta")

    def design(self) -> dict[str, Any]:
        """What runs that differ by seed alone have in common, as a record states it."""
        optional = {"offset": self.offset, "imbalance": self.imbalance > 1 and self.imbalance, "drift": self.drift}
        return {
            "severities": self.levels,
            "images": self.count,
            "subset": self.subset,
            "shuffle": self.shuffle,
            "shuffle_order": self.shuffle_order,
            "rounds": self.rounds,
            "dirichlet": self.dirichlet,
            "nesting": self.peer if self.severity_outside and len(self.levels) > 1 else "marsden",
        } | {name: value for name, value in optional.items() if value}


@dataclass(frozen=True)
class Stage:
    """A stretch of the stream: one domain, or all if they are mixed or recur. Batches never cross stages."""

    domains: tuple[tuple[str, int], ...]  # corruption and severity
    round: int
    reset: bool

    @property
    def title(self) -> str:
        name = self.domains[0][0] if len(self.domains) == 1 else "mixed"
        return domain_title(name, max(severity for _, severity in self.domains))


def _one_round(stream: Stream, names: list[str]) -> list[tuple[list[tuple[str, int]], bool]]:
    levels = stream.levels
    episodic = "reset_each_shift" in stream.setting
    if "mixed_domains" in stream.setting or stream.setting == "recurring":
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


def time_limit(keys: Mapping[str, Any]) -> dict[str, Any] | None:
    """As a record states it."""
    return {"speed": speed, "cost": keys["TEST.STREAM_COST"]} if (speed := keys.get("TEST.STREAM_SPEED")) else None


def open_set_design(keys: Mapping[str, Any]) -> dict[str, Any] | None:
    """As a record states it. None for a stream of known classes alone."""
    if not (keys.get("OPEN_SET.CLASSES") or keys.get("OPEN_SET.DATA_DIR")):
        return None
    return {"classes": sorted(map(str.lower, keys.get("OPEN_SET.CLASSES", []))), "share": keys["OPEN_SET.SHARE"]}


_LEAST_PER_CHUNK, _DRAWS = 10, 200


def _shuffled(count: int, generator: random.Random) -> list[int]:
    # Python's generator, so that a seed gives the very order that it gives in Marsden and Döbler's framework.
    order = list(range(count))
    generator.shuffle(order)
    return order


def _balanced(labels: np.ndarray, count: int, classes: int) -> np.ndarray:
    per_class = [np.flatnonzero(labels == label)[: count // classes] for label in range(classes)]
    if not classes or count % classes or sum(map(len, per_class)) != count:
        raise UserError(f"CORRUPTION.NUM_EX {count} cannot be drawn evenly from the images of {classes} classes.")
    return np.sort(np.concatenate(per_class))


def long_tail(labels: np.ndarray, imbalance: float) -> np.ndarray:
    """The most images that fall off exponentially by class, with `imbalance` times as many of the first as of the last.

    Each class's are spread evenly over the files, so any stretch has that tail. Unknown classes keep their share.
    """
    if imbalance == 1:
        return np.arange(len(labels))
    classes, counts = np.unique(labels[labels >= 0], return_counts=True)
    if (labels == UNLABELLED).any() or len(classes) < 2:
        raise UserError("TEST.IMBALANCE thins the classes out, so it needs labelled images of two or more.")
    shares = imbalance ** -np.linspace(0, 1, len(classes))
    sizes = shares * (counts / shares).min()
    if sizes[-1] < 0.5:
        raise UserError(
            f"TEST.IMBALANCE {imbalance:g} leaves the last class no image, as the first has {sizes[0]:.0f}."
        )
    wanted = dict(zip(classes, sizes, strict=True)) | {UNKNOWN: (labels == UNKNOWN).sum() * sizes.sum() / counts.sum()}
    kept = [_evenly_spaced(np.flatnonzero(labels == label), round(size)) for label, size in wanted.items()]
    return np.sort(np.concatenate(kept))


def _evenly_spaced(items: np.ndarray, count: int) -> np.ndarray:
    return items[((np.arange(count) + 0.5) * len(items) / max(count, 1)).astype(int)]


def choose_images(labels: np.ndarray, stream: Stream, classes: int) -> np.ndarray:
    """Indices into one domain."""
    if max(stream.end, stream.offset + 1) > len(labels):
        skipped = f" after a CORRUPTION.OFFSET of {stream.offset}" if stream.offset else ""
        raise UserError(f"CORRUPTION.NUM_EX is {stream.count}{skipped}, but a domain has only {len(labels)} images.")
    left, generator = np.arange(stream.offset, len(labels)), random.Random(stream.seed)
    if stream.thins_classes:
        left = left[long_tail(labels[left], stream.imbalance)]
    if stream.count > 0 and stream.subset == "random":
        drawn = left[generator.sample(_shuffled(len(left), generator), min(stream.count, len(left)))]
        return drawn if stream.shuffle else np.sort(drawn)
    if stream.count > 0 and stream.subset == "balanced":
        left = left[_balanced(labels[left], stream.count, classes)]
    left = left[: stream.count] if stream.count > 0 else left
    return left[_shuffled(len(left), generator)] if stream.shuffle else left


def _dirichlet_chunks(labels: np.ndarray, delta: float, generator: np.random.RandomState) -> list[list[np.ndarray]]:
    classes = np.unique(labels)
    chunks: list[list[np.ndarray]] = [[] for _ in classes]
    sizes = np.zeros(len(classes))
    for label in classes:
        positions = generator.permutation(np.flatnonzero(labels == label))
        # A full chunk takes no more. The floor keeps a tiny delta from leaving every open chunk at zero.
        shares = np.nan_to_num(generator.dirichlet(np.full(len(classes), delta))) + 1e-300
        shares *= sizes < len(labels) / len(classes)
        cuts = (np.cumsum(shares / shares.sum()) * len(positions)).astype(int)[:-1]
        for number, run in enumerate(np.split(positions, cuts)):
            if len(run):
                chunks[number].append(run)
                sizes[number] += len(run)
    return chunks


def dirichlet_order(labels: np.ndarray, delta: float, seed: int) -> np.ndarray:
    """Spread each class over as many chunks as there are classes, then play each chunk class by class (NOTE, 2022)."""
    generator = np.random.RandomState(seed)
    for _ in range(_DRAWS):
        chunks = _dirichlet_chunks(labels, delta, generator)
        if min(sum(map(len, chunk)) for chunk in chunks) >= _LEAST_PER_CHUNK:
            return np.concatenate([chunk[run] for chunk in chunks for run in generator.permutation(len(chunk))])
    raise UserError(
        f"TEST.DELTA_DIRICHLET {delta} leaves a chunk of these {len(labels)} images with fewer than "
        f"{_LEAST_PER_CHUNK}. Raise it or CORRUPTION.NUM_EX."
    )


def recurring_order(counts: Sequence[int], batch_size: int, seed: Sequence[int]) -> np.ndarray:
    """ReservoirTTA's CDC: a random unfinished domain plays a random number of its batches, until none is left.

    The images that fill no batch of their domain come last, so that no other batch is of two domains.
    """
    generator = np.random.default_rng(seed)
    starts, order, rest, left = np.cumsum([0, *counts]), [], [], {}
    for domain, count in enumerate(counts):
        places = starts[domain] + generator.permutation(count)
        rest.append(places[: count % batch_size])
        left[domain] = places[count % batch_size :].reshape(-1, batch_size)
    while unfinished := [domain for domain, batches in left.items() if len(batches)]:
        domain = unfinished[generator.integers(len(unfinished))]
        played, left[domain] = np.split(left[domain], [generator.integers(len(left[domain])) + 1])
        order.append(played.ravel())
    return np.concatenate(order + rest)


def order_stage(
    labels: Sequence[np.ndarray], stream: Stream, classes: int, round_number: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Given the labels of each domain in the stage: each sample's domain, and its index there."""
    chosen = [choose_images(domain, stream, classes) for domain in labels]
    domains, indices = np.repeat(np.arange(len(chosen)), [len(part) for part in chosen]), np.concatenate(chosen)
    order = np.arange(len(indices))
    if stream.setting == "recurring":
        order = recurring_order(list(map(len, chosen)), stream.batch_size, [stream.seed, round_number])
    elif len(chosen) > 1:
        order = np.array(_shuffled(len(indices), random.Random(stream.seed)))
    if "correlated" in stream.setting:
        in_order = np.concatenate([domain[part] for domain, part in zip(labels, chosen, strict=True)])[order]
        if (in_order == UNLABELLED).any():
            raise UserError("A correlated stream is ordered by class, and these images have no labels.")
        delta = stream.dirichlet
        order = order[dirichlet_order(in_order, delta, stream.seed) if delta else np.argsort(in_order, kind="stable")]
    return domains[order], indices[order]


def split_by_class(labels: np.ndarray, percents: Sequence[float], seed: int) -> dict[str, np.ndarray]:
    """Disjoint, shuffled positions; a split of 0% is left out.

    Each class is divided in the given shares to within one image, even one too small to appear in every split,
    which scikit-learn refuses: IEL holds out 700 images of 1,000 classes.
    """
    if (labels == UNLABELLED).any():
        raise UserError("SETTING offline measures error on held-out images, so it needs labels.")
    generator = np.random.RandomState(seed)
    shuffled = generator.permutation(len(labels))
    class_places = generator.permutation(labels.max() + 1)
    remaining = shuffled[np.argsort(class_places[labels[shuffled]], kind="stable")]
    splits = {}
    for name, percent in reversed(list(zip(SPLITS, percents, strict=True))):
        count = len(remaining) if name == "tuning" else round(len(labels) * percent / 100)
        if percent and not 0 < count <= len(remaining):
            raise UserError(f"{len(labels)} images are too few for OFFLINE.SPLIT {list(percents)}.")
        if percent:
            evenly_spaced = _evenly_spaced(np.arange(len(remaining)), count)
            splits[name] = generator.permutation(remaining[evenly_spaced])
            remaining = np.delete(remaining, evenly_spaced)
    return dict(reversed(splits.items()))
