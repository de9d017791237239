"""CLESP+. docs/clesp_plus.md gives the algorithm."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from tta_plugins.core import losses, norm
from tta_plugins.core.augment import in_one_size, per_image_view
from tta_plugins.core.averaging import SourceWeights, move_towards
from tta_plugins.core.ensemble import EnsembleMethod, stacked
from tta_plugins.core.export import in_chunks, ordinary_copy, with_statistics
from tta_plugins.core.kept import KeptImages
from tta_plugins.core.norm import BatchNorm, batch_norms, norm_parameters
from tta_plugins.core.optim import Optim, without_autocast
from tta_plugins.core.state import one_at_a_time
from tta_plugins.declarations import MIRROR, option, register
from tta_plugins.errors import UserError
from tta_plugins.methods import stream_tests, views
from tta_plugins.methods.stream_tests import CANDIDATES, FAR, PATIENCE, SOURCE, is_correlated, is_uneven
from tta_plugins.methods.views import DESPECKLED, GIVEN, LEAST_BATCH, RESTORED, SPAN, Memory
from tta_plugins.models import filters
from tta_plugins.models.member import Member
from tta_plugins.tasks.task import Task

ALPHA = 0.35  # the stream's part in BatchNorm's statistics, on the two filtered views
LAYERS_TO_CORRECT = 4  # each layer mends only that part of a shift, so a shallow member needs a larger one
EARLY = 1 / 3  # of a member's depth: a corruption shows there, and the mix of classes hardly does
CENTRING = 0.5  # of the mean logits, which is subtracted
FEW = 2 * LEAST_BATCH  # images: those that the second candidate answers, and the fewest for a step


def _filtered_alpha(layers: int) -> float:
    return min(1.0, max(ALPHA, LAYERS_TO_CORRECT / layers)) if layers else ALPHA


def alphas(candidate: str, layers: int, early_only: bool, tapers: bool = True) -> list[float]:
    """For each BatchNorm layer of a member."""

    def alpha(depth: float) -> float:
        if candidate == SOURCE or (early_only and depth >= EARLY):
            return 0.0
        return max(0.0, 1 - depth / (2 * EARLY)) if candidate == GIVEN and tapers else _filtered_alpha(layers)

    return [alpha(number / layers) for number in range(layers)]


class BlendedStatistics:
    """Outside `blending`, the members' layers use their batch's statistics."""

    def __init__(self, members: Sequence[nn.Module], memory: Memory) -> None:
        self.memory, self.name, self.alphas = memory, "", list[float]()
        self.layer_counts, self.tapers = [len(batch_norms(member)) for member in members], True
        for number, layer in enumerate(layer for member in members for layer in batch_norms(member)):
            norm.switch_layer(layer, partial(self._normalise, number))

    @contextmanager
    def blending(self, candidate: str, early_only: bool) -> Iterator[None]:
        """Small batches are topped up from the candidate's memory."""
        self.name = candidate
        self.alphas = [a for layers in self.layer_counts for a in alphas(candidate, layers, early_only, self.tapers)]
        try:
            yield
        finally:
            self.alphas = []

    def _normalise(self, number: int, layer: BatchNorm, features: Tensor) -> Tensor:
        if not self.alphas:
            return norm.batch_statistics(layer, features)
        stored_mean, stored_variance = norm.stored(layer)
        if not self.alphas[number]:
            return norm.normalise(layer, features, stored_mean, stored_variance)
        mean, variance = norm.moments(features)
        # Moments about the stored mean can be averaged over batches, and stay small enough for float32.
        about_stored = torch.stack([mean - stored_mean, variance + (mean - stored_mean) ** 2])
        offset, square = self.memory.mean(f"{self.name}/layer {number}", about_stored, len(features))
        measured = stored_mean + offset, (square - offset**2).clamp_min(0)
        return norm.normalise(layer, features, *norm.blend(layer, measured, self.alphas[number]))


def _centre(member: Member, images: Tensor, amount: float) -> None:
    """Through the bias of a classifier's head, where there is one."""
    with suppress(UserError):
        head = member.head_layer(images)
        if amount and isinstance(head, nn.Linear) and head.bias is not None:
            mean = torch.cat([member(chunk) for chunk in in_chunks(images)]).mean(0)
            head.bias[slice(None) if member.class_mask is None else member.class_mask] -= amount * mean.to(head.bias)


@register("clesp_plus", "CLESP+", revision=4)
class CLESPPlus(EnsembleMethod):
    """Answers from the best of several filtered views of each image, and trains the norm layers.

    Args:
        members: One model or more. They are adapted in place.
        combine: How a call joins their outputs: "mean_logit", "mean_prob" or "vote".
        optim: The optimizer. By default, Adam at 2e-3.
        flip: Whether a mirror image keeps its class.
        teacher: "paper" for that of CLESP, or "self".
        loss: "symmetric", "cross_entropy" or "kl".
        filtered_views: Whether the images are filtered at all.
        despeckle: Whether one view is a median filter.
        sharpness: How much more a better view counts.
        balance: Whether the targets are evened out over the classes.
        augment: Whether it learns from augmented images.
        pull: How far the weights return to the source's for every 64 images.
        watch_skew: Whether it tests for uneven and correlated classes.
        use_prior: Whether neighbours give a prior in a label-correlated stream.
    """

    teacher = option("CLESP_PLUS.TEACHER", "paper", choices=("paper", "self"))
    loss = option("CLESP_PLUS.LOSS", "symmetric", choices=tuple(losses.TO_TARGET))
    filtered_views = option("CLESP_PLUS.VIEWS", True)
    despeckle = option("CLESP_PLUS.DESPECKLE", True)
    sharpness = option("CLESP_PLUS.SHARPNESS", views.SHARPNESS, low=0)
    flip = MIRROR
    balance = option("CLESP_PLUS.BALANCE", True)
    augment = option("CLESP_PLUS.AUGMENT", True)
    pull = option("CLESP_PLUS.PULL", 0.01, low=0, high=1)
    watch_skew = option("CLESP_PLUS.WATCH_SKEW", True)
    use_prior = option("CLESP_PLUS.PRIOR", True)
    depends_on_batch = segments = True

    def __init__(self, members: Iterable[nn.Module], optim: Optim = Optim(lr=2e-3), **options: Any) -> None:
        super().__init__(members, **options)
        self.members.requires_grad_(False)
        self.optimizer = optim(parameter for member in self.members for parameter in norm_parameters(member))
        self.source = SourceWeights(self.optimizer.trained)
        self.memory = Memory()
        self.statistics = BlendedStatistics(self.networks(), self.memory)
        self.distance = losses.TO_TARGET[self.loss]
        self.waiting = KeptImages()  # to learn on, each with its logits

    def set_task(self, task: Task) -> None:
        super().set_task(task)
        self.statistics.tapers = task.has_even_classes

    def _source_weights(self, member: nn.Module) -> dict[str, Tensor]:
        at_start = dict(zip(self.optimizer.trained, self.source.values(), strict=True))
        return {name: at_start[weight] for name, weight in member.named_parameters() if weight in at_start}

    def _view(self, candidate: str) -> str:
        is_off = not self.filtered_views or (candidate == DESPECKLED and not self.despeckle)
        return GIVEN if is_off or candidate == SOURCE else candidate

    def _centring(self) -> list[float]:
        """By member: less where a larger alpha leaves less to mend. In a run of one class, the mean is the answer."""
        amount = 0.0 if is_correlated(self.memory) else CENTRING
        return [amount * (1 - _filtered_alpha(layers)) / (1 - ALPHA) for layers in self.statistics.layer_counts]

    def _run(self, candidate: str, images: Tensor) -> Tensor:
        view = views.view_of(self._view(candidate), images, self.memory)
        with self.statistics.blending(candidate, is_correlated(self.memory)):
            if candidate == SOURCE:
                outputs = (functional_call(each, self._source_weights(each), view) for each in self.members)
                return stacked(self.task.as_rows(each.float(), view) for each in outputs)
            mirrors = self.flip and self.filtered_views and candidate == DESPECKLED
            logits = self.task.mirrored_back(super().predict(view.flip(3)), view) if mirrors else super().predict(view)
        if not self.task.has_even_classes:
            return logits
        mean = self.memory.mean(f"{candidate}/logits", logits.mean(1, keepdim=True), len(images))
        return logits - mean * logits.new_tensor(self._centring()).view(-1, 1, 1)

    @property
    def scores(self) -> dict[str, float]:
        """The latest of each candidate."""
        return self.memory.values.get("scores", {SOURCE: 0.0})

    @property
    def answering(self) -> list[str]:
        """The candidates that are not far behind, from the best. Among a run's few classes, none is ruled out."""
        least = -math.inf if is_correlated(self.memory) or not self.sharpness else max(self.scores.values()) - FAR
        return sorted((name for name in self.scores if self.scores[name] >= least), key=lambda name: -self.scores[name])

    def verdict(self) -> str:
        """What `health` reports. While it is "hurts", the unadapted members answer alone."""
        if self.memory.values.get("since trial", 0) < LEAST_BATCH:
            return "unsure"
        return "hurts" if self.answering == [SOURCE] else "unsure" if SOURCE in self.answering else "helps"

    def _answer_in_trial(self, images: Tensor) -> Tensor:
        logits = {name: self._run(name, images) for name in CANDIDATES}
        self.memory.values["scores"] = stream_tests.candidate_scores(
            logits, len(images), self.memory, self.watch_skew, self.task
        )
        return views.weighted_mean({name: logits[name] for name in self.answering}, self.scores, self.sharpness)

    def _answer_and_rescore(self, images: Tensor, known: dict[str, Tensor]) -> Tensor:
        """Learning is on the restored view, which can so overtake a candidate that beat it in the trial."""
        others = [name for name in CANDIDATES if name in (*self.answering, RESTORED) and name not in known]
        logits = known | {name: self._run(name, images) for name in others}
        scores = {name: views.score(name, each, len(images), self.memory) for name, each in logits.items()}
        self.memory.values["scores"] = self.scores | scores
        return views.weighted_mean(logits, scores, self.sharpness)

    def _answer_between_trials(self, images: Tensor) -> Tensor:
        leader, *others = self.answering
        logits = self._run(leader, images)
        if self.task.has_even_classes and len(images) <= FEW and SOURCE not in self.answering:
            return self._answer_and_rescore(images, {leader: logits})
        if not others:
            return logits
        if len(images) <= FEW or not self.task.has_even_classes:
            both = {leader: logits, others[0]: self._run(others[0], images)}
            return views.weighted_mean(both, self.scores, self.sharpness)
        unsure = logits.softmax(2).mean(0).amax(1).topk(FEW, largest=False).indices
        both = {leader: logits[:, unsure], others[0]: self._run(others[0], images[unsure])}
        return logits.index_copy(1, unsure, views.weighted_mean(both, self.scores, self.sharpness))

    def _with_member_weights(self, logits: Tensor, images: int) -> Tensor:
        """Segmenters do not learn, so one that has failed would go on spoiling the mean."""
        scores = [views.score(f"{SOURCE}/{n}", each[None], images, self.memory) for n, each in enumerate(logits)]
        weights = (self.sharpness * logits.new_tensor(scores)).softmax(0)
        return logits * len(logits) * weights.view(-1, 1, 1)

    @torch.no_grad()
    def _answer(self, images: Tensor) -> tuple[Tensor, Tensor | float]:
        """The members' logits, and the log prior to add to them."""
        age = self.memory.values.get("since trial", 0)
        if stream_tests.has_changed(images, self.memory) or age >= PATIENCE:
            age = 0
            self.memory.forget(*(f"{name}/" for name in CANDIDATES))
        self.memory.values["since trial"] = age + len(images)
        is_trial = age < SPAN or is_correlated(self.memory)
        logits = self._answer_in_trial(images) if is_trial else self._answer_between_trials(images)
        if not self.task.has_even_classes and len(logits) > 1 and self.answering != [SOURCE]:
            logits = self._with_member_weights(logits, len(images))
        if not self.task.has_even_classes or not self.watch_skew:
            return logits, 0.0
        with without_autocast(images):
            return logits, stream_tests.log_prior(logits.softmax(2).mean(0), self.memory) * self.use_prior

    @one_at_a_time
    def predict(self, images: Tensor) -> Tensor:
        with self.memory.left_as_it_is():
            return torch.add(*self._answer(images))

    def teacher_probs(self, logits: Tensor) -> Tensor:
        """The targets: one set for the ensemble, or one per member if each teaches itself."""
        teachers = logits if self.teacher == "self" else losses.of_member(logits, losses.elect(logits).teacher)[None]
        probs = (2 * teachers).softmax(2)  # squared, which sharpens them
        if not self.balance:
            return probs
        rate = losses.batch_rate(*logits.shape[1:])
        earlier = self.memory.values.get("target mix", losses.uniform_like(probs[:, 0])).to(probs)
        self.memory.values["target mix"] = earlier.lerp(probs.mean(1), rate)
        return torch.stack([losses.balance(*pair, rate) for pair in zip(probs, earlier, strict=True)])

    def _learn(self, images: Tensor, logits: Tensor) -> None:
        uncertainty = min(1.0, 1 - max(self.scores.values()))
        targets = self.teacher_probs(logits)
        # Where most answers are good, the surest alone would teach little.
        surest = targets.mean(0).amax(1).topk(int(len(images) * max(0.5, 1 - uncertainty))).indices
        chosen = surest[torch.randperm(len(surest))[: max(LEAST_BATCH, len(images) // 3)]]
        targets = targets[:, chosen].clamp_min(1e-8).log()
        # The restored view looks much the same in every domain, so what is learned on it outlasts a change.
        seen = views.view_of(self._view(RESTORED), images[chosen], Memory())
        seen = per_image_view(seen, self.flip) if self.augment else seen
        self.optimizer.zero_grad()
        parts = []
        for member, target in zip(self.members, targets.expand(len(self.members), -1, -1), strict=True):
            parts.append(self.distance(member(seen), target).mean() / len(self.members))
            self.optimizer.accumulate(parts[-1])  # so that one member's graph is alive at a time
        step = uncertainty * math.sqrt(min(1, len(images) / SPAN))
        self.optimizer.apply_gradients(loss := torch.stack(parts).sum(), lr_factor=step)
        move_towards(self.optimizer.trained, self.source.values(), 1 - (1 - self.pull) ** (len(images) / FEW))
        self.log(loss=loss)

    def adapt(self, images: Tensor) -> Tensor:
        logits, prior = self._answer(images)
        self.log(score=max(self.scores.values()), answered_by_adapted=self.answering != [SOURCE])
        are_even = self.task.has_even_classes and not is_uneven(self.memory)
        is_ahead = self.answering[0] != SOURCE or not self.sharpness
        if are_even and is_ahead and self.optimizer.param_groups[0]["lr"]:
            self.waiting.items += zip(images.detach().clone(), logits.unbind(1), strict=True)
            if len(self.waiting.items) >= FEW:
                waited, self.waiting.items = self.waiting.items, []
                known = torch.stack([each.to(logits) for _, each in waited], dim=1)
                self._learn(in_one_size([image[None].to(images) for image, _ in waited]), known)
        return logits + prior

    def _frozen(self, candidate: str, images: Tensor, view: bool) -> list[nn.Module]:
        """Ordinary members that answer as the candidate does on these images."""
        copies: list[nn.Module] = []
        for member, centring in zip(self.members, self._centring(), strict=True):
            copy = Member.of(ordinary_copy(member))
            if candidate == SOURCE:
                named_like_it = copy if isinstance(member, Member) else copy.network
                named_like_it.load_state_dict(self._source_weights(member), strict=False)
                copies.append(copy)
                continue
            if view and self._view(candidate) == RESTORED:
                vars(copy.network)[filters.VIEW] = filters.restoring_gain(filters.dct(images).square().mean(0))
            elif view and self._view(candidate) == DESPECKLED:
                vars(copy.network)[filters.VIEW] = torch.zeros(0)
            layers = [name for name, layer in copy.named_modules() if layer in batch_norms(layer)]
            own = alphas(candidate, len(layers), is_correlated(self.memory), self.statistics.tapers)
            copies.append(with_statistics(copy, images, dict(zip(layers, own, strict=True))))
            _centre(Member.of(copies[-1]), images, centring)
        return copies

    def export_without_view(self, images: Tensor) -> list[nn.Module]:
        return self.export(images, view=False)

    @torch.no_grad()
    def export(self, images: Tensor, view: bool = True) -> list[nn.Module]:
        """The candidate that wins a trial on these images. Without `view`, each gets them as they are."""
        frozen = {name: self._frozen(name, images, view) for name in CANDIDATES}
        logits = {
            name: torch.cat([stacked(self.logits_of(m, x) for m in frozen[name]) for x in in_chunks(images)], 1)
            for name in frozen
        }
        scores = stream_tests.candidate_scores(logits, len(images), Memory(), self.watch_skew, self.task)
        is_too_few = logits[SOURCE].shape[1] < LEAST_BATCH
        best = SOURCE if is_too_few else max(scores, key=scores.__getitem__)
        for copy in frozen[best]:
            vars(copy)["exported_as"] = best if view or best in (SOURCE, GIVEN) else "blended"
        return frozen[best]
