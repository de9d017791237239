"""One step of CLESP+. docs/clesp_plus.md gives the algorithm."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tta_plugins.compat.states import upgrade_clesp_plus
from tta_plugins.errors import UserError
from tta_plugins.methods.base import EnsembleMethod
from tta_plugins.methods.clesp_plus.exporting import blended_copies
from tta_plugins.methods.clesp_plus.memory import RecentMean
from tta_plugins.methods.clesp_plus.order import Order
from tta_plugins.methods.clesp_plus.selection import DESPECKLED, RESTORED, SOURCE, Selection
from tta_plugins.methods.clesp_plus.spectrum import NaturalSpectrum
from tta_plugins.methods.clesp_plus.statistics import Blend, BlendedStatistics, least_share
from tta_plugins.methods.parts import class_mix, losses, views, voting
from tta_plugins.methods.parts.augment import per_image_view
from tta_plugins.methods.parts.averaging import RunningMean, SourceWeights, move_towards, overwrite
from tta_plugins.methods.parts.norm_layers import batch_norms, norm_parameters
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.precision import without_autocast
from tta_plugins.options import Option

SHARE = 0.35  # of the stream's statistics in BatchNorm, on the two filtered views
CENTRING = 0.5  # of their mean logits, which is subtracted; less for a member whose larger share leaves less to mend
STATISTICS_SPAN, AGREEMENT_SPAN = 32, 256  # samples; a smaller batch is topped up from earlier ones
LEAST_TO_LEARN = 64  # smaller batches wait until they add up to this; the pull is per so many images
SAMPLES_PER_CLASS = 160  # in a step at the full learning rate; with fewer, a step is noisier and so shorter
STEP_WITHOUT_BATCH_NORM = 0.1  # as nothing recentres such a member's features after a step


class Prediction(NamedTuple):
    logits: Tensor  # (members, batch, classes), averaged over the candidates
    prior: Tensor  # to add to them
    restored: Tensor  # the view to learn on, as it looks much the same in every domain
    worth_learning: Tensor


class CLESPPlus(EnsembleMethod):
    """Adapts the norm layers of `members` in place. Set `flip` to False where a mirror image changes the class."""

    options = {
        "teacher": Option("CLESP_PLUS.TEACHER", choices=("paper", "self")),
        "loss": Option("CLESP_PLUS.LOSS", choices=tuple(losses.TO_TARGET)),
        "filtered_views": Option("CLESP_PLUS.VIEWS"),
        "despeckle": Option("CLESP_PLUS.DESPECKLE"),
        "swap_views": Option("CLESP_PLUS.SWAP_VIEWS", retired="each candidate keeps its view"),
        "sharpness": Option("CLESP_PLUS.SHARPNESS", low=0),
        "flip": Option("CLESP_PLUS.FLIP"),
        "balance": Option("CLESP_PLUS.BALANCE"),
        "augment": Option("CLESP_PLUS.AUGMENT"),
        "pull": Option("CLESP_PLUS.PULL", low=0, high=1),
        "watch_skew": Option("CLESP_PLUS.WATCH_SKEW"),
        "use_prior": Option("CLESP_PLUS.PRIOR"),
    }
    depends_on_batch = True
    shares: Tensor
    centring: Tensor

    def __init__(
        self,
        members: Iterable[nn.Module],
        optim: Optim = Optim(lr=2e-3),
        *,
        combine: str | None = None,
        teacher: str = "paper",
        loss: str = "symmetric",
        filtered_views: bool = True,
        despeckle: bool = True,
        swap_views: bool = True,
        sharpness: float = 30.0,
        flip: bool = True,
        balance: bool = True,
        augment: bool = True,
        pull: float = 0.01,
        watch_skew: bool = True,
        use_prior: bool = True,
    ) -> None:
        super().__init__(members, combine)
        self.members.requires_grad_(False)
        self.optimizer = optim(parameter for member in self.members for parameter in norm_parameters(member))
        self.source = SourceWeights(self.optimizer.trained)
        without_batch_norm = [member for member in self.members if not batch_norms(member)]
        self.slowed = [parameter for member in without_batch_norm for parameter in norm_parameters(member)]
        self.spectrum = NaturalSpectrum(STATISTICS_SPAN)
        self.statistics = BlendedStatistics(self.members, STATISTICS_SPAN)
        self.mean_logits = RecentMean(STATISTICS_SPAN)
        self.selection = Selection(AGREEMENT_SPAN, sharpness)
        self.order = Order(AGREEMENT_SPAN)
        self.target_mix = RunningMean()
        centring = [CENTRING * min(1.0, (1 - least_share(member)) / (1 - SHARE)) for member in self.members]
        self.register_buffer("shares", torch.tensor([0, 1, SHARE, SHARE]), persistent=False)  # by candidate
        self.register_buffer("centring", torch.tensor(centring).view(-1, 1, 1), persistent=False)
        self.to(self.optimizer.diverged.device)
        self.filtered_views, self.despeckle, self.flip = filtered_views, despeckle, flip
        self.watch_skew, self.use_prior = watch_skew, use_prior
        self.teacher, self.balance, self.augment, self.pull = teacher, balance, augment, pull
        self.distance = losses.TO_TARGET[loss]
        self.waiting: list[tuple[Tensor, Tensor]] = []

    def _views(self, images: Tensor, running: Tensor, remember: bool) -> list[Tensor]:
        """Of the three candidates that run. The first is source or norm, and the second norm or despeckled."""
        if not self.filtered_views:
            return [images] * 3
        mirrored = images.flip(3) if self.flip else images
        despeckled = views.despeckled(mirrored) if self.despeckle else mirrored
        restored = views.smoothed(self.spectrum(images, remember), flip=False)
        return [images, despeckled.where(running[1, DESPECKLED] > 0, images), restored]

    @contextmanager
    def _source_weights(self, wanted: Tensor) -> Iterator[None]:
        trained = self.optimizer.trained
        adapted = [weight.clone() for weight in trained]
        try:
            overwrite(
                trained, [start.where(wanted, now) for start, now in zip(self.source.values(), adapted, strict=True)]
            )
            yield
        finally:
            overwrite(trained, adapted)

    def _candidate(self, view: Tensor, candidate: Tensor, ordered: Tensor, remember: bool) -> tuple[Tensor, Tensor]:
        """Its logits, and what centring takes off them. The mean of a run of one class says what that class is."""
        share, filtered = (self.shares.float() * candidate).sum(), candidate[DESPECKLED] + candidate[RESTORED]
        with self.statistics.blending(Blend(candidate, share, ordered, remember)):
            logits = super().predict(view)
        mean = self.mean_logits.of_row(candidate, logits.mean(1, keepdim=True), len(view), remember)
        return logits, self.centring.float() * filtered * ~ordered * mean

    @torch.no_grad()
    def _predict(self, images: Tensor, remember: bool) -> Prediction:
        running, ordered = self.selection.running(), (self.order.credit > 0) & self.watch_skew
        seen = self._views(images, running, remember)
        with self._source_weights(running[0, SOURCE] > 0):
            first = self._candidate(seen[0], running[0], ordered, remember)
        passes = [first, *(self._candidate(seen[n], running[n], ordered, remember) for n in (1, 2))]
        with without_autocast(images):
            centred = torch.stack([logits - centre for logits, centre in passes])
            weights = self.selection(centred, running, remember)
            logits = (weights.view(-1, 1, 1, 1) * centred).sum(0)
            ordered, crowded, prior = self.order(passes[2][0].softmax(2).mean(0), logits.softmax(2).mean(0), remember)
        source_leads = weights[0] * running[0, SOURCE] > 0.5
        skewed = (ordered | crowded) & self.watch_skew
        prior = prior * (ordered & self.watch_skew & self.use_prior)
        return Prediction(logits, prior, seen[-1], ~(skewed | source_leads))

    def predict(self, images: Tensor) -> Tensor:
        prediction = self._predict(images, remember=False)
        return prediction.logits + prediction.prior

    def _targets(self, logits: Tensor) -> Tensor:
        """Target logits: one set for the ensemble, or one per member if each teaches itself."""
        teachers = logits if self.teacher == "self" else voting.of_member(logits, voting.elect(logits).teacher)[None]
        probs = teachers.softmax(2)
        if self.balance:
            mix, share = probs.mean(1), class_mix.batch_rate(*logits.shape[1:])
            histories = self.target_mix.value(class_mix.uniform_like(mix))
            self.target_mix.update(mix, share, histories)
            probs = torch.stack([class_mix.balance(*pair, share) for pair in zip(probs, histories, strict=True)])
        return probs.clamp_min(1e-8).log()

    def _learn(self, images: Tensor, logits: Tensor, when: Tensor) -> None:
        pull = 1 - (1 - self.pull) ** (len(images) / LEAST_TO_LEARN)
        images, targets = images[::2], self._targets(logits)[:, ::2]
        lr_factor = math.sqrt(min(1.0, len(images) / logits.shape[2] / SAMPLES_PER_CLASS))
        seen = per_image_view(images, self.flip) if self.augment else images
        before = [parameter.detach().clone() for parameter in self.slowed]
        self.optimizer.zero_grad()
        parts = []
        for member, target in zip(self.members, targets.expand(len(self.members), -1, -1), strict=True):
            parts.append(self.distance(member(seen), target).mean() / len(self.members))
            self.optimizer.accumulate(parts[-1])  # so that one member's graph is alive at a time
        self.optimizer.apply_gradients(torch.stack(parts).sum(), when, lr_factor)
        if self.slowed:
            move_towards(self.slowed, before, 1 - STEP_WITHOUT_BATCH_NORM)
        move_towards(self.optimizer.trained, self.source.values(), pull)

    def _learn_when_enough(self, images: Tensor, logits: Tensor, when: Tensor) -> None:
        alike = [pair for pair in self.waiting if pair[0].shape[1:] == images.shape[1:]]
        self.waiting = [*alike, (images.detach().clone(), logits)]
        if sum(len(waited) for waited, _ in self.waiting) >= LEAST_TO_LEARN:
            images = torch.cat([waited.to(images) for waited, _ in self.waiting])
            logits = torch.cat([known.to(logits) for _, known in self.waiting], dim=1)
            self.waiting = []
            self._learn(images, logits, when)

    def adapt(self, images: Tensor) -> Tensor:
        if self.optimizer.trained[0].dtype in (torch.float16, torch.bfloat16):
            raise UserError(
                "CLESPPlus takes steps too small for 16-bit weights. Keep the members in float32, with .float(), and "
                "for speed call it under torch.autocast(device, torch.bfloat16)."
            )
        logits, prior, restored, worth_learning = self._predict(images, remember=True)
        if self.optimizer.settings.lr:
            learn = self._learn if len(images) >= LEAST_TO_LEARN else self._learn_when_enough
            learn(restored, logits, worth_learning)
        return logits + prior

    @torch.no_grad()
    def exported_networks(self, images: Tensor) -> list[nn.Module]:
        """The best by kappa, on the images as given, of source, norm, and the filtered views' share and centring."""
        members, ordered = self.networks(), bool(self.order.credit > 0) and self.watch_skew
        uncentred = [0.0] * len(members)
        with self._source_weights(torch.tensor(True, device=images.device)):
            options = [blended_copies(members, images, 0, uncentred, ordered)]
        if len(images) >= STATISTICS_SPAN:
            options.append(blended_copies(members, images, 1, uncentred, ordered))
            options.append(blended_copies(members, images, SHARE, self.centring.flatten().tolist(), ordered))
        return max(options, key=lambda option: option[0])[1]

    def replayable(self, batch_size: int) -> bool:
        return batch_size >= LEAST_TO_LEARN

    def get_extra_state(self) -> Any:
        return list(self.waiting)

    def set_extra_state(self, state: Any) -> None:
        self.waiting = list(state)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        upgrade_clesp_plus(state_dict, prefix, self._start)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
