"""CLESP as published: for each sample, every member learns from the one most confident of the voted class."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tta_plugins.core import checks, losses
from tta_plugins.core.averaging import RunningMean
from tta_plugins.core.ensemble import EnsembleMethod, Unadapted, stacked
from tta_plugins.core.export import with_statistics
from tta_plugins.core.norm import BatchNorm, batch_statistics, norm_parameters, statistics_in_use, use_statistics, using
from tta_plugins.core.optim import SGD, Optim
from tta_plugins.declarations import option, register
from tta_plugins.errors import UserError
from tta_plugins.models.member import logits_of

# A hard label as logits: one-hot to float32 precision, yet finite in the reverse term of the symmetric loss.
_HARD_LABEL_LOGIT = 30.0
VOTE_SPAN = 500  # images after which a vote counts 1 / e
# Pixels in a chunk of the batch. A CPU is as fast on few; a GPU needs more to be kept busy.
_CHUNK_ON_CPU, _CHUNK_ELSEWHERE, _LEAST_CHUNK = 40 * 32**2, 12 * 224**2, 8


def _trained_parameters(members: nn.Module, which: str) -> list[nn.Parameter]:
    if which == "norm":
        return [parameter for member in members.children() for parameter in norm_parameters(member)]
    layers = [layer for layer in members.modules() if which == "all" or not isinstance(layer, BatchNorm)]
    return [parameter for layer in layers for parameter in layer.parameters(recurse=False)]


@register(
    "clesp",
    "CLESP",
    revision=2,
    defaults={"MODEL.COMBINE": "vote"},
    variants={"clesp_bn": "CLESP-BN", "clesp_offline": "CLESP (offline)", "iel": "IEL"},
)
class CLESP(EnsembleMethod):
    """Adapts `members` in place. The rollback is the one departure from the paper, and `guard` 0 switches it off.

    `chunk_size` images are backpropagated at a time, which gives the same step in less memory; 0 goes by their size.
    """

    teacher = option("CLESP.TEACHER", "paper", choices=("paper", "mean", "hard"))
    loss = option("CLESP.LOSS", "cross_entropy", choices=tuple(losses.TO_TARGET))
    detach = option("CLESP.DETACH", True)
    ties = option("CLESP.TIES", "discard", choices=("discard", "keep"))
    batch_norm = option("CLESP.BN", "frozen", choices=("frozen", "batch"))
    trained = option("CLESP.PARAMS", "all_but_bn", choices=("all_but_bn", "all", "norm"))
    loss_scale = option("CLESP.LOSS_SCALE", 1e-10, above=0)
    guard = option("CLESP.GUARD", 0.99, low=0, high=1)
    least_members, segments = 2, True

    def __init__(
        self, members: Iterable[nn.Module], optim: Optim = Optim(), *, chunk_size: int = 0, **options: Any
    ) -> None:
        super().__init__(members, **options)
        if optim.method.upper() == "SGD" and 0 < optim.lr * self.loss_scale < 1e-11:
            raise UserError("Under SGD, this CLESP.LOSS_SCALE would change no weight. Use Adam, or raise the scale.")
        self.unadapted = Unadapted(self.members.requires_grad_(False))
        self.statistics = batch_statistics if self.batch_norm == "batch" else None
        use_statistics(self.members, self.statistics)
        self.optimizer = optim(_trained_parameters(self.members, self.trained))
        self.distance, self.chunk_size = losses.TO_TARGET[self.loss], chunk_size
        self.depends_on_batch = bool(statistics_in_use(self.members))
        self.votes = RunningMean()  # by class: those of the adapted members, and those of the unadapted

    def teacher_logits(self, logits: Tensor, election: losses.Election) -> Tensor:
        """The teacher's logits for each sample."""
        if self.teacher == "hard":
            voted = election.scores.argmax(1, keepdim=True)
            return torch.zeros_like(election.scores).scatter_(1, voted, _HARD_LABEL_LOGIT)
        logits = logits.detach() if self.detach else logits
        if self.teacher == "mean":
            return logits.log_softmax(2).logsumexp(0)
        return losses.of_member(logits, election.teacher)

    def student_loss(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 2, summed over the samples that count, before scaling; and the number of those."""
        election = losses.elect(logits)
        counts = election.decided | (self.ties == "keep")
        per_sample = self.distance(logits, self.teacher_logits(logits, election)).mean(0)
        return (per_sample * counts).sum(), counts.sum()

    def _chunks(self, images: Tensor) -> tuple[Tensor, ...]:
        """Batch statistics need the whole batch."""
        pixels = _CHUNK_ON_CPU if images.is_cpu else _CHUNK_ELSEWHERE
        return images.chunk(1 if self.depends_on_batch else self._chunk_count(images, pixels))

    def _chunk_count(self, images: Tensor, pixels: int) -> int:
        return math.ceil(len(images) / (self.chunk_size or max(_LEAST_CHUNK, pixels // images.shape[2:].numel())))

    def _forward_and_backward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Leaves the gradient on the weights. Returns the logits, the loss, and the number of samples that count."""
        run: Callable[..., Tensor] = logits_of
        if self.depends_on_batch and self._chunk_count(images, _CHUNK_ELSEWHERE) > 1:  # one graph is alive at a time
            run = partial(checkpoint, logits_of, use_reentrant=False, preserve_rng_state=False)
        logits = stacked(run(member, images) for member in self.members)
        loss, samples = self.student_loss(logits)
        loss = loss / (logits.shape[1] // len(images))  # an image's pixels together count as one sample
        self.optimizer.accumulate(loss * self.loss_scale)
        return logits.detach(), loss.detach(), samples

    def _unadapted_logits(self, images: Tensor) -> Tensor:
        with using(self.statistics, *self.unadapted.members):
            return torch.cat([self.unadapted(chunk) for chunk in self._chunks(images)], dim=1)

    def _count_votes(self, images: int, *sides: Tensor) -> None:
        voted = [losses.elect(logits).scores.argmax(1) for logits in sides]
        fractions = torch.stack([each.bincount(minlength=sides[0].shape[2]) / len(each) for each in voted])
        self.votes.update(fractions, 1 - math.exp(-images / VOTE_SPAN), torch.zeros_like(fractions))

    def _evenness(self) -> list[float]:
        """Of the adapted members' recent votes, and of the unadapted members' on the same images."""
        return losses.evenness(self.votes.mean / self.votes.mean[0].sum()).tolist()

    def _adapted_lead(self) -> bool:
        return not (self.guard and self.votes.started) or operator.gt(*self._evenness())

    def _roll_back(self) -> None:
        unadapted = self.votes.mean[1].clone()
        self.reset()
        self.votes.update(unadapted.expand(2, -1), rate=1.0)

    def predict(self, images: Tensor) -> Tensor:
        return super().predict(images) if self._adapted_lead() else self._unadapted_logits(images)

    def adapt(self, images: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        parts, part_losses, samples = zip(*map(self._forward_and_backward, self._chunks(images)), strict=True)
        logits = checks.finite(torch.cat(parts, dim=1))
        self.log(loss=sum(part_losses) / len(images), kept=sum(samples) / logits.shape[1])
        if self.guard:
            has_moved = self.optimizer.state or isinstance(self.optimizer, SGD)  # which may keep no state
            unadapted = self._unadapted_logits(images) if has_moved else logits
            self._count_votes(len(images), logits, unadapted)
            ours, theirs = self._evenness()
            self.log(rollback=float(ours < self.guard * theirs), answered_by_adapted=float(ours > theirs))
            if ours < self.guard * theirs:
                self._roll_back()
                return unadapted
            logits = logits if ours > theirs else unadapted
        else:
            self.log(rollback=0.0, answered_by_adapted=1.0)
        if sum(samples):
            self.optimizer.apply_gradients(torch.stack(part_losses).sum())
        return logits

    def export(self, images: Tensor) -> list[nn.Module]:
        """The side that answers."""
        if self._adapted_lead():
            return super().export(images)
        with using(self.statistics, *self.unadapted.members):
            return [with_statistics(member, images) for member in self.unadapted.members]
