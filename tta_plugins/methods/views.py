"""The views of CLESP+, how they are weighed, and the control that gives them to any method."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.ensemble import PerMember
from tta_plugins.core.optim import without_autocast
from tta_plugins.methods.roid import ROID, correct_prior


def _neighbours(images: Tensor) -> list[Tensor]:
    """The images moved one pixel left, right, up and down."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    return [padded[..., 1:-1, :-2], padded[..., 1:-1, 2:], padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]]


def _smooth(images: Tensor, side: float) -> Tensor:
    """Filter with (side, 1 - 2 side, side) along both axes."""
    for axis in (slice(0, 2), slice(2, 4)):
        before, after = _neighbours(images)[axis]
        images = images.lerp((before + after) / 2, 2 * side)
    return images


def smoothed(images: Tensor) -> Tensor:
    return _smooth(images, 0.2)


def despeckled(images: Tensor) -> Tensor:
    """The median of each pixel and its four neighbours, lightly smoothed."""
    left, right, up, down = _neighbours(images)
    # Of the four, the least and the greatest cannot be the median. torch.median is far slower, above all on CUDA.
    first = left.minimum(right).maximum(up.minimum(down))
    second = left.maximum(right).minimum(up.maximum(down))
    return _smooth(images.clamp(first.minimum(second), first.maximum(second)), 0.15)


LEAST_BATCH = 32  # images for statistics, or for a step


class Memory(nn.Module):
    """A value is replaced, and never changed in place. One of another shape starts anew."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Any] = {}

    def mean(self, name: str, value: Tensor, images: int, span: int = LEAST_BATCH) -> Tensor:
        """`value` is a mean over this batch's `images`. If they are fewer than `span`, earlier ones top it up."""
        earlier, old = self.values.get(name, (0, value))
        total = min(earlier + images, span) if old.shape == value.shape else images
        mean = old.to(value).lerp(value, images / total) if total > images else value
        self.values[name] = total, mean
        return mean

    def last(self, name: str, rows: Tensor, span: int) -> Tensor:
        """Up to `span` earlier rows, followed by these."""
        joined = torch.cat([self.values.get(name, rows[:0]).to(rows), rows])
        self.values[name] = joined[-span:]
        return joined

    def forget(self, prefix: str) -> None:
        self.values = {name: value for name, value in self.values.items() if not name.startswith(prefix)}

    @contextmanager
    def left_as_it_is(self) -> Iterator[None]:
        before = dict(self.values)
        try:
            yield
        finally:
            self.values = before

    def get_extra_state(self) -> Any:
        return dict(self.values)

    def set_extra_state(self, state: Any) -> None:
        self.values = dict(state)


# Natural images have the power pixels x POWER / frequency^EXPONENT on the three colour axes, whatever their size.
POWER, EXPONENT = (0.016, 0.001, 0.0002), 2.15
MOST_GAIN = 8.0
MOST_SIZES = 16  # of images, whose spectra are remembered


def _dct_matrix(size: int, device: torch.device) -> Tensor:
    steps = torch.arange(size, device=device, dtype=torch.float32)
    return F.normalize((math.pi / size * steps[:, None] * (steps + 0.5)).cos())


def _transform(images: Tensor, colours: Tensor, down: Tensor, across: Tensor) -> Tensor:
    return down @ torch.einsum("dc,bchw->bdhw", colours, images) @ across.T


def natural_power(channels: int, height: int, width: int, device: torch.device) -> Tensor:
    down, across = (torch.arange(size, device=device, dtype=torch.float32) for size in (height, width))
    falloff = height * width / down[:, None].hypot(across).clamp_min(1) ** EXPONENT
    return torch.stack([falloff * POWER[min(axis, 2)] for axis in range(channels)])


def with_natural_spectrum(images: Tensor, memory: Memory) -> Tensor:
    _, channels, height, width = images.shape
    with without_autocast(images):
        bases = [_dct_matrix(size, images.device) for size in (channels, height, width)]
        coefficients = _transform(images.float(), *bases)
        if sum(name.startswith("spectrum") for name in memory.values) > MOST_SIZES:
            memory.forget("spectrum")
        power = memory.mean(f"spectrum {height}x{width}", coefficients.square().mean(0), len(images))
        excess = (power / natural_power(channels, height, width, images.device) + 1e-6).log()
        excess[:, 0, 0] = excess[:, 0, min(1, width - 1)]  # the mean colour obeys no such law
        excess = F.avg_pool2d(excess, 5, stride=1, padding=2, count_include_pad=False)
        gain = (-excess / 2).exp().clamp(max=MOST_GAIN)
        gain[:, 0, 0] = 1
        return _transform(coefficients * gain, *(basis.T for basis in bases)).clamp(0, 1).to(images.dtype)


WATCHED = 192  # images
SURE, CONTRADICTIONS, CONTRADICTED = 0.7, 8, 0.25


def mirror_misleads(memory: Memory) -> bool:
    _, sure, contradicted = memory.values.get("mirror", (0, 0, 0))
    return contradicted >= max(CONTRADICTIONS, CONTRADICTED * sure)


def notice_misleading_mirror(mirrored: Tensor, unmirrored: Tensor, memory: Memory) -> bool:
    """True once: when two views' logits have too often been sure of different classes. A confident score hides that."""
    seen, sure, contradicted = memory.values.get("mirror", (0, 0, 0))
    if seen >= WATCHED or mirror_misleads(memory):
        return False
    first, second = (logits.softmax(2).mean(0).max(1) for logits in (mirrored, unmirrored))
    both_sure = first.values.minimum(second.values) > SURE
    differ = both_sure & (first.indices != second.indices)
    memory.values["mirror"] = seen + len(differ), sure + int(both_sure.sum()), contradicted + int(differ.sum())
    return mirror_misleads(memory)


SHARE = 0.35  # of the stream's statistics, on the two filtered views
LAYERS_TO_CORRECT = 4  # each layer mends only its share of a shift, so a shallow member needs a larger one
EARLY = 1 / 3  # of a member's depth: a corruption shows there, and the mix of classes hardly does


def filtered_share(layers: int) -> float:
    return min(1.0, max(SHARE, LAYERS_TO_CORRECT / layers)) if layers else SHARE


class Candidate(NamedTuple):
    name: str
    share_at: Callable[[float, int], float]  # by a layer's depth, from 0 to 1, and the number of layers

    def shares(self, layers: int, early_only: bool) -> list[float]:
        depths = [number / layers for number in range(layers)]
        return [self.share_at(depth, layers) if depth < EARLY or not early_only else 0.0 for depth in depths]


SOURCE = Candidate("source", lambda depth, layers: 0.0)
TAPERED = Candidate("tapered", lambda depth, layers: max(0.0, 1 - depth / (2 * EARLY)))
DESPECKLED = Candidate("despeckled", lambda depth, layers: filtered_share(layers))
RESTORED = Candidate("restored", lambda depth, layers: filtered_share(layers))
CANDIDATES = (SOURCE, TAPERED, DESPECKLED, RESTORED)


class Views(NamedTuple):
    filtered: bool = True
    despeckle: bool = True
    flip: bool = True

    def mirrors(self, memory: Memory) -> bool:
        return self.flip and not mirror_misleads(memory)

    def of(self, candidate: Candidate, images: Tensor, memory: Memory) -> Tensor:
        if candidate is RESTORED and self.filtered:
            return smoothed(with_natural_spectrum(images, memory))
        if candidate is DESPECKLED and self.filtered:
            mirrored = images.flip(3) if self.mirrors(memory) else images
            return despeckled(mirrored) if self.despeckle else mirrored
        return images


SHARPNESS = 30.0  # from a difference in score to one in the log of a weight
SPAN = 192  # images over which a candidate is judged
PATIENCE = 2048  # images for which a finding stands without new evidence
FAR = 1.5  # a difference in the log of a weight
HEAD_START = 0.08  # the source's, over the class count: among few classes, a merely shifted boundary can score well
CROWDING = 0.15  # of the score, for each factor of e by which votes match more often than among even classes


def _crowding(by_chance: float, classes: int) -> float:
    """Among many classes, matches by chance are too rare to lower a score, even for votes that crowd onto a tenth.

    Beyond that tenth, or ten classes, the stream itself is probably uneven, and no candidate should gain by hiding it.
    """
    most = min(10 / classes, 0.1)
    return CROWDING * math.log(min(by_chance, most) / min(1 / classes, most))


def score(candidate: Candidate, logits: Tensor, memory: Memory) -> float:
    """How much more often two votes match on one image than on different ones, as a part of what is possible.

    A vote is a draw from the softmax of a member chosen at random, so one member is enough.
    """
    votes, classes = logits.softmax(2).mean(0), logits.shape[2]
    on_one_image = memory.mean(f"{candidate.name}/agreement", votes.square().sum(1).mean(), len(votes), SPAN)
    by_chance = memory.mean(f"{candidate.name}/votes", votes.mean(0), len(votes), SPAN).square().sum()
    head_start = HEAD_START / classes if candidate is SOURCE else 0.0
    return (
        ((on_one_image - by_chance) / (1 - by_chance + 1e-4)).item() + head_start - _crowding(by_chance.item(), classes)
    )


def weighted_mean(logits: dict[Candidate, Tensor], scores: dict[Candidate, float], sharpness: float) -> Tensor:
    weights = (sharpness * torch.tensor([scores[candidate] for candidate in logits])).softmax(0).tolist()
    return torch.stack([weight * each for weight, each in zip(weights, logits.values(), strict=True)]).sum(0)


def answers(
    logits_of: Callable[[Candidate], Tensor], candidates: Sequence[Candidate], memory: Memory
) -> dict[Candidate, Tensor]:
    logits = {candidate: logits_of(candidate) for candidate in candidates}
    if DESPECKLED in logits and notice_misleading_mirror(logits[DESPECKLED], logits[RESTORED], memory):
        memory.forget(f"{DESPECKLED.name}/")
        logits[DESPECKLED] = logits_of(DESPECKLED)
    return logits


def weighed(
    logits_of: Callable[[Candidate], Tensor], memory: Memory, sharpness: float
) -> tuple[Tensor, Candidate, float]:
    """The weighted mean of the candidates' (members, batch, classes), then the one that leads and its score."""
    age, resting, best_at_trial = memory.values.get("trial", (0, [], 0.0))
    logits = answers(logits_of, [candidate for candidate in CANDIDATES if candidate.name not in resting], memory)
    scores = {candidate: score(candidate, logits[candidate], memory) for candidate in logits}

    stream_has_changed = age >= SPAN and sharpness * abs(max(scores.values()) - best_at_trial) > FAR
    if stream_has_changed or age >= PATIENCE:  # a new trial, from this batch on
        for candidate in [candidate for candidate in CANDIDATES if candidate.name in resting]:
            memory.forget(f"{candidate.name}/")
            logits[candidate] = logits_of(candidate)
            scores[candidate] = score(candidate, logits[candidate], memory)
        age, resting = 0, []

    leader, images = max(scores, key=scores.__getitem__), logits[RESTORED].shape[1]
    if age < SPAN <= age + images:  # the trial ends
        best_at_trial = scores[leader]
        losers = [candidate for candidate in CANDIDATES if sharpness * (best_at_trial - scores[candidate]) > FAR]
        resting = [candidate.name for candidate in losers if candidate is not RESTORED]  # learning needs that view
    memory.values["trial"] = age + images, resting, best_at_trial
    return weighted_mean(logits, scores, sharpness), leader, scores[leader]


AS_GIVEN = TAPERED  # here the method decides the statistics, so only a candidate's view counts


class PerMemberWithViews(PerMember):
    """Learns from the images as given, exactly as `PerMember` does. No view rests."""

    depends_on_batch = True

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__(members)
        self.memory = Memory()
        # ROID's prior correction shrinks its logits, so it comes after the weighing.
        self.corrects = [isinstance(method, ROID) and method.prior_correction for method in self.methods]
        for method in self.methods:
            if isinstance(method, ROID):
                method.prior_correction = False

    def _weighed(self, images: Tensor, answer_as_given: Callable[[Tensor], Tensor]) -> Tensor:
        def logits_of(candidate: Candidate) -> Tensor:
            return PerMember.predict(self, Views().of(candidate, images, self.memory))

        with torch.no_grad():
            logits = answers(logits_of, (DESPECKLED, RESTORED), self.memory)
        logits[AS_GIVEN] = answer_as_given(images)  # last, since it may learn
        scores = {candidate: score(candidate, each, self.memory) for candidate, each in logits.items()}
        return weighted_mean(logits, scores, SHARPNESS)

    def adapt(self, images: Tensor) -> Tensor:
        logits = self._weighed(images, super().adapt)
        return torch.stack(
            [correct_prior(each) if flag else each for flag, each in zip(self.corrects, logits, strict=True)]
        )

    def predict(self, images: Tensor) -> Tensor:
        with self.memory.left_as_it_is():
            return self._weighed(images, super().predict)

    def answers_after_learning(self, batch_size: int) -> bool:
        return False  # the other views are predicted first

    def reset(self) -> None:
        super().reset()
        self.memory.forget("")
