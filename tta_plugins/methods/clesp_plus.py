"""CLESP+. docs/clesp_plus.md gives the algorithm."""

import logging
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from tta_plugins.core import losses, norm
from tta_plugins.core.augment import in_one_size, per_image_view
from tta_plugins.core.averaging import SourceWeights, move_towards
from tta_plugins.core.ensemble import EnsembleMethod, stacked
from tta_plugins.core.export import ordinary_copy, with_statistics
from tta_plugins.core.norm import BatchNorm, batch_norms, norm_parameters
from tta_plugins.core.optim import Optim, without_autocast
from tta_plugins.core.state import KeptImages
from tta_plugins.declarations import option, register
from tta_plugins.errors import UserError
from tta_plugins.methods.views import (
    LEAST_BATCH,
    PATIENCE,
    RESTORED,
    SHARE,
    SHARPNESS,
    SOURCE,
    SPAN,
    TAPERED,
    Candidate,
    Memory,
    Views,
    filtered_share,
    score,
    weighed,
)
from tta_plugins.models.member import Member
from tta_plugins.records.health import crowding


class BlendedStatistics:
    """Outside `blending`, the members' layers use their batch's statistics."""

    def __init__(self, members: Sequence[nn.Module], memory: Memory) -> None:
        self.memory, self.name, self.shares = memory, "", list[float]()
        self.layer_counts = [len(norm.batch_norms(member)) for member in members]
        for number, layer in enumerate(layer for member in members for layer in norm.batch_norms(member)):
            norm.switch_layer(layer, partial(self._normalise, number))

    @contextmanager
    def blending(self, name: str, shares: list[float]) -> Iterator[None]:
        """`shares` has one for each layer of each member. Small batches are topped up from the memory of `name`."""
        self.name, self.shares = name, shares
        try:
            yield
        finally:
            self.shares = []

    def _normalise(self, number: int, layer: BatchNorm, features: Tensor) -> Tensor:
        if not self.shares:
            return norm.batch_statistics(layer, features)
        stored_mean, stored_variance = norm.stored(layer)
        if not self.shares[number]:
            return norm.normalise(layer, features, stored_mean, stored_variance)
        mean, variance = norm.moments(features)
        # Moments about the stored mean can be averaged over batches, and stay small enough for float32.
        about_stored = torch.stack([mean - stored_mean, variance + (mean - stored_mean) ** 2])
        offset, square = self.memory.mean(f"{self.name}/layer {number}", about_stored, len(features))
        measured = stored_mean + offset, (square - offset**2).clamp_min(0)
        return norm.normalise(layer, features, *norm.blend(layer, measured, self.shares[number]))


NEIGHBOURS = 8  # on each side
LEAST_CORRELATION = 0.015  # a change of domain in a shuffled stream gives up to about this
UNEVEN, FEW = 0.055, 0.15  # crowding: from the first nothing is learned, and from the second there is a prior


class Classes(NamedTuple):
    look_even: bool
    log_prior: Tensor  # to add to the logits


def _neighbours(rows: int, among: Tensor) -> Tensor:
    """For each of the last `rows` images, which others are its neighbours."""
    places = torch.arange(len(among), device=among.device)
    distance = (places[-rows:, None] - places).abs()
    return ((distance > 0) & (distance <= NEIGHBOURS)).to(among)


def _neighbours_are_alike(probs: Tensor) -> bool:
    """By three standard errors."""
    centred, near = probs - probs.mean(0), _neighbours(len(probs), probs)
    likeness, pairs = centred @ centred.T, near.sum().clamp_min(1)
    standard_error = (likeness.square().mean() / (pairs / 2)).sqrt()
    least = LEAST_CORRELATION * likeness.diagonal().mean() + 3 * standard_error + 1e-6
    return bool((likeness * near).sum() / pairs > least)


def is_ordered(memory: Memory) -> bool:
    return memory.values.get("ordered for", 0) > 0


def judge_classes(restored: Tensor, answer: Tensor, memory: Memory) -> Classes:
    """From this batch's probabilities: the restored view's, which no centring has evened out, and the answer's."""
    answers, images = memory.last("answers", answer, SPAN), len(answer)
    crowded = float(crowding(answers.sum(0), answers.square().sum()))
    if _neighbours_are_alike(memory.last("restored answers", restored, SPAN)):
        memory.values["ordered for"] = PATIENCE
    else:  # within a long run there is nothing to correlate
        memory.values["ordered for"] = memory.values.get("ordered for", 0) - images if crowded > UNEVEN else 0
    evidence = _neighbours(images, answers) @ answers if is_ordered(memory) else answers.sum(0) * (crowded > FEW)
    counts = evidence + 1 / answer.shape[1]  # an even mix, as one more image
    return Classes(crowded <= UNEVEN and not is_ordered(memory), (counts / counts.mean(-1, keepdim=True)).log())


def _centre(network: nn.Module, images: Tensor, logits: Tensor, centring: float) -> Tensor:
    """Through the bias of the head, where there is one. Returns the logits as they then are."""
    member = Member.of(network)
    try:
        head = member.head_layer(images)
    except UserError:
        return logits
    if not isinstance(head, nn.Linear) or head.bias is None:
        return logits
    centre = centring * logits.mean(0)
    head.bias[slice(None) if member.class_mask is None else member.class_mask] -= centre.to(head.bias)
    return logits - centre


def as_candidate(
    candidate: Candidate, members: Sequence[nn.Module], images: Tensor, centring: Sequence[float], early_only: bool
) -> tuple[float, list[nn.Module]]:
    """Copies with the candidate's statistics of the images as given, after their score on those."""
    copies, answers = [], []
    for member, amount in zip(members, centring, strict=True):
        names = {layer: name for name, layer in member.named_modules()}
        layers = [names[layer] for layer in batch_norms(member)]
        shares = dict(zip(layers, candidate.shares(len(layers), early_only), strict=True))
        copies.append(with_statistics(member, images, shares))
        vars(copies[-1])["exported_as"] = candidate.name
        logits = torch.cat([copies[-1](chunk) for chunk in images.split(64)]).float()
        answers.append(_centre(copies[-1], images, logits, amount) if amount else logits)
    return score(candidate, torch.stack(answers), Memory()), copies


log = logging.getLogger(__name__)
CENTRING = 0.5  # of the mean logits, which is subtracted; less for a member whose larger share leaves less to mend


class Answer(NamedTuple):
    logits: Tensor  # (members, batch, classes)
    log_prior: Tensor | float
    restored: Tensor  # the view to learn on, as it looks much the same in every domain
    doubt: float  # 1 less the best score; 0 if nothing should be learned


@register("clesp_plus", "CLESP+", revision=3)
class CLESPPlus(EnsembleMethod):
    """Adapts the norm layers of `members` in place. Set `flip` to False where a mirror image changes the class."""

    teacher = option("CLESP_PLUS.TEACHER", "paper", choices=("paper", "self"))
    loss = option("CLESP_PLUS.LOSS", "symmetric", choices=tuple(losses.TO_TARGET))
    filtered_views = option("CLESP_PLUS.VIEWS", True)
    despeckle = option("CLESP_PLUS.DESPECKLE", True)
    sharpness = option("CLESP_PLUS.SHARPNESS", SHARPNESS, low=0)
    flip = option("CLESP_PLUS.FLIP", True)
    balance = option("CLESP_PLUS.BALANCE", True)
    augment = option("CLESP_PLUS.AUGMENT", True)
    pull = option("CLESP_PLUS.PULL", 0.01, low=0, high=1)
    watch_skew = option("CLESP_PLUS.WATCH_SKEW", True)
    use_prior = option("CLESP_PLUS.PRIOR", True)
    depends_on_batch = True

    def __init__(self, members: Iterable[nn.Module], optim: Optim = Optim(lr=2e-3), **options: Any) -> None:
        super().__init__(members, **options)
        self.members.requires_grad_(False)
        self.optimizer = optim(parameter for member in self.members for parameter in norm_parameters(member))
        self.source = SourceWeights(self.optimizer.trained)
        self.memory = Memory()
        self.statistics = BlendedStatistics(self.networks(), self.memory)
        self.views = Views(self.filtered_views, self.despeckle, self.flip)
        self.distance = losses.TO_TARGET[self.loss]
        self.waiting = KeptImages()  # to learn on, each with its logits  # to learn on, each with its logits

    def _source_weights(self, member: nn.Module) -> dict[str, Tensor]:
        at_start = dict(zip(self.optimizer.trained, self.source.values(), strict=True))
        return {name: at_start[weight] for name, weight in member.named_parameters() if weight in at_start}

    def _centring(self, candidate: Candidate) -> list[float]:
        """By member. The mean of a run of one class says what that class is, so it stays."""
        amount = 0.0 if candidate is SOURCE or is_ordered(self.memory) else CENTRING
        return [amount * (1 - filtered_share(layers)) / (1 - SHARE) for layers in self.statistics.layer_counts]

    def _run(self, candidate: Candidate, view: Tensor) -> Tensor:
        early_only = is_ordered(self.memory)
        shares = [share for layers in self.statistics.layer_counts for share in candidate.shares(layers, early_only)]
        with self.statistics.blending(candidate.name, shares):
            if candidate is SOURCE:
                return stacked([functional_call(each, self._source_weights(each), view) for each in self.members])
            return super().predict(view)

    @torch.no_grad()
    def _answer(self, images: Tensor) -> Answer:
        views, uncentred = {}, {}

        def logits_of(candidate: Candidate) -> Tensor:
            views[candidate] = self.views.of(candidate, images, self.memory)
            logits = uncentred[candidate] = self._run(candidate, views[candidate])
            mean = self.memory.mean(f"{candidate.name}/logits", logits.mean(1, keepdim=True), len(images))
            return logits - mean * logits.new_tensor(self._centring(candidate)).view(-1, 1, 1)

        logits, leader, best_score = weighed(logits_of, self.memory, self.sharpness)
        doubt = 0.0 if leader is SOURCE and self.sharpness else min(1.0, 1 - best_score)
        if not self.watch_skew:
            return Answer(logits, 0.0, views[RESTORED], doubt)
        with without_autocast(images):
            classes = judge_classes(uncentred[RESTORED].softmax(2).mean(0), logits.softmax(2).mean(0), self.memory)
        return Answer(logits, classes.log_prior * self.use_prior, views[RESTORED], doubt * classes.look_even)

    def predict(self, images: Tensor) -> Tensor:
        with self.memory.left_as_it_is():
            answer = self._answer(images)
        return answer.logits + answer.log_prior

    def _targets(self, logits: Tensor) -> Tensor:
        """Probabilities: one set for the ensemble, or one per member if each teaches itself."""
        teachers = logits if self.teacher == "self" else losses.of_member(logits, losses.elect(logits).teacher)[None]
        probs = (2 * teachers).softmax(2)  # squared, which sharpens them
        if not self.balance:
            return probs
        rate = losses.batch_rate(*logits.shape[1:])
        earlier = self.memory.values.get("target mix", losses.uniform_like(probs[:, 0])).to(probs)
        self.memory.values["target mix"] = earlier.lerp(probs.mean(1), rate)
        return torch.stack([losses.balance(*pair, rate) for pair in zip(probs, earlier, strict=True)])

    def _learn(self, images: Tensor, logits: Tensor, doubt: float) -> None:
        targets = self._targets(logits)
        # Half of the batch is learned on. Where most answers are good, the surest half alone would teach little.
        surest = targets.mean(0).amax(1).topk(int(len(images) * max(0.5, 1 - doubt))).indices
        chosen = surest[torch.randperm(len(surest))[: len(images) // 2]]
        targets = targets[:, chosen].clamp_min(1e-8).log()
        seen = per_image_view(images[chosen], self.views.mirrors(self.memory)) if self.augment else images[chosen]
        self.optimizer.zero_grad()
        parts = []
        for member, target in zip(self.members, targets.expand(len(self.members), -1, -1), strict=True):
            parts.append(self.distance(member(seen), target).mean() / len(self.members))
            self.optimizer.accumulate(parts[-1])  # so that one member's graph is alive at a time
        self.optimizer.apply_gradients(
            torch.stack(parts).sum(), lr_factor=doubt * math.sqrt(min(1, len(images) / SPAN))
        )
        pull = 1 - (1 - self.pull) ** (len(chosen) / LEAST_BATCH)
        move_towards(self.optimizer.trained, self.source.values(), pull)

    def _learn_when_enough(self, images: Tensor, logits: Tensor, doubt: float) -> None:
        self.waiting.items += zip(images.detach().clone(), logits.unbind(1), strict=True)
        if len(self.waiting.items) >= 2 * LEAST_BATCH:
            images = in_one_size([waited[None].to(images) for waited, _ in self.waiting.items])
            logits = torch.stack([known.to(logits) for _, known in self.waiting.items], dim=1)
            self.waiting.items = []
            self._learn(images, logits, doubt)

    def adapt(self, images: Tensor) -> Tensor:
        answer = self._answer(images)
        if self.optimizer.param_groups[0]["lr"] and answer.doubt > 0:
            self._learn_when_enough(answer.restored, answer.logits, answer.doubt)
        return answer.logits + answer.log_prior

    @torch.no_grad()
    def export(self, images: Tensor) -> list[nn.Module]:
        """As the candidate that scores best on the images as given."""
        unadapted = [ordinary_copy(member) for member in self.members]
        for copy, member in zip(unadapted, self.members, strict=True):
            copy.load_state_dict(self._source_weights(member), strict=False)
        options = []
        for candidate in (SOURCE, TAPERED, RESTORED) if len(images) >= LEAST_BATCH else (SOURCE,):
            members = unadapted if candidate is SOURCE else self.networks()
            options.append(as_candidate(candidate, members, images, self._centring(candidate), is_ordered(self.memory)))
        _, copies = max(options, key=lambda option: option[0])
        if (chosen := copies[0].exported_as) == SOURCE.name:
            why = "score best on the last images" if len(options) > 1 else f"stay, after only {len(images)} image(s)"
            warnings.warn(f"The export is the candidate '{chosen}': the unadapted models {why}.", stacklevel=1)
        log.info("The export is the candidate '%s'.", chosen)
        return copies
