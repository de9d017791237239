"""CLESP as published: for each sample, every member learns from the one most confident of the voted class."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tta_plugins.core import checks, losses
from tta_plugins.core.ensemble import EnsembleMethod, Unadapted, stacked
from tta_plugins.core.export import with_statistics
from tta_plugins.core.norm import BatchNorm, batch_statistics, norm_parameters, statistics_in_use, use_statistics, using
from tta_plugins.core.optim import SGD, Optim
from tta_plugins.declarations import option, register
from tta_plugins.errors import UserError
from tta_plugins.methods.rollback import Rollback

# A hard label as logits: one-hot to float32 precision, yet finite in the reverse term of the symmetric loss.
_HARD_LABEL_LOGIT = 30.0
# Pixels in a chunk of the batch. A CPU is as fast on few; a GPU needs more to be kept busy.
_CHUNK_ON_CPU = 40 * 32**2
_CHUNK_ELSEWHERE = 12 * 224**2
_LEAST_CHUNK = 8  # images


def _trained_parameters(members: nn.Module, which: str) -> list[nn.Parameter]:
    if which == "norm":
        return [parameter for member in members.children() for parameter in norm_parameters(member)]
    layers = [layer for layer in members.modules() if which == "all" or not isinstance(layer, BatchNorm)]
    return [parameter for layer in layers for parameter in layer.parameters(recurse=False)]


@register(
    "clesp",
    "CLESP",
    revision=3,
    defaults={"MODEL.COMBINE": "vote"},
    variants={"clesp_bn": "CLESP-BN", "clesp_offline": "CLESP (offline)", "iel": "IEL"},
)
class CLESP(EnsembleMethod):
    """For each image, all members learn from the one that is most confident of the voted class.

    The rollback is the one departure from the paper. The unadapted members vote too, the side whose votes are spread
    more evenly over the classes answers, and adapted members that fall behind are reset.

    Args:
        members: Two models or more. They are adapted in place.
        combine: How a call joins their outputs: "vote", "mean_logit" or "mean_prob".
        optim: The optimizer. By default, Adam at 1e-3.
        teacher: The target: "paper", the members' "mean" softmax, or the voted class as a "hard" label.
        loss: "cross_entropy", "kl" or "symmetric".
        detach: Whether no gradient flows through the target.
        ties: Whether to "discard" or "keep" images on which the vote is tied.
        batch_norm: Whether BatchNorm's statistics stay "frozen", or are those of the "batch".
        trained: The weights that learn: "all_but_bn", "all" or "norm".
        loss_scale: The constant by which the summed loss is multiplied.
        guard: It rolls back when the evenness is under this multiple of the unadapted members'. 0 is the paper's rule.
        chunk_size: Images that are backpropagated at a time, for the same step in less memory. 0 goes by their size.
        unadapted: Frozen copies of the members, if the caller has made some.
    """

    teacher = option("CLESP.TEACHER", "paper", choices=("paper", "mean", "hard"))
    loss = option("CLESP.LOSS", "cross_entropy", choices=tuple(losses.TO_TARGET))
    detach = option("CLESP.DETACH", True)
    ties = option("CLESP.TIES", "discard", choices=("discard", "keep"))
    batch_norm = option("CLESP.BN", "frozen", choices=("frozen", "batch"))
    trained = option("CLESP.PARAMS", "all_but_bn", choices=("all_but_bn", "all", "norm"))
    loss_scale = option("CLESP.LOSS_SCALE", 1e-10, above=0)
    guard = option("CLESP.GUARD", 0.99, low=0, high=1)
    least_members = 2
    segments = True

    def __init__(
        self,
        members: Iterable[nn.Module],
        optim: Optim = Optim(),
        *,
        chunk_size: int = 0,
        unadapted: Unadapted | None = None,
        **options: Any,
    ) -> None:
        super().__init__(members, **options)
        if optim.method.upper() == "SGD" and 0 < optim.lr * self.loss_scale < 1e-11:
            raise UserError("Under SGD, this CLESP.LOSS_SCALE would change no weight. Use Adam, or raise the scale.")
        self.members.requires_grad_(False)
        self.unadapted = unadapted or Unadapted(self.members)
        self.statistics = batch_statistics if self.batch_norm == "batch" else None
        use_statistics(self.members, self.statistics)
        self.optimizer = optim(_trained_parameters(self.members, self.trained))
        self.distance, self.chunk_size = losses.TO_TARGET[self.loss], chunk_size
        self.depends_on_batch = bool(statistics_in_use(self.members))
        self.least_images = 0 if self.depends_on_batch else 1
        self.rollback = Rollback(self.guard)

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

    def adapt(self, images: Tensor) -> Tensor:
        logits, loss, counted = self._forward_and_backward(images)
        self.log(loss=loss / len(images), kept=counted / logits.shape[1])
        answer, has_collapsed = self._guarded(images, logits)
        if has_collapsed:
            votes = self.rollback.unadapted_votes()
            self.reset()
            self.rollback.start_from(votes)
        elif counted:
            self.optimizer.apply_gradients(loss)
        return answer

    def predict(self, images: Tensor) -> Tensor:
        return self._unadapted_logits(images) if self.rollback.speaks_against_adapted() else super().predict(images)

    def export(self, images: Tensor) -> list[nn.Module]:
        """The side that `predict` answers with."""
        if not self.rollback.speaks_against_adapted():
            return super().export(images)
        with using(self.statistics, *self.unadapted.members):
            return [with_statistics(member, images) for member in self.unadapted.members]

    def _guarded(self, images: Tensor, adapted: Tensor) -> tuple[Tensor, bool]:
        """The logits of the side whose votes are the evener, and whether to roll back."""
        if not self.guard:
            self.log(rollback=0.0, answered_by_adapted=1.0)
            return adapted, False
        has_moved = self.optimizer.state or isinstance(self.optimizer, SGD)  # which may keep no state
        unadapted = self._unadapted_logits(images) if has_moved else adapted
        evenness = self.rollback.count(adapted, unadapted, len(images))
        is_trusted = bool(has_moved) and not self.rollback.speaks_against_adapted(evenness)
        has_collapsed = self.rollback.has_collapsed(evenness)
        self.log(rollback=has_collapsed, answered_by_adapted=is_trusted)
        return adapted if is_trusted else unadapted, has_collapsed

    # The rest saves memory, and changes no answer.

    def _chunk_count(self, images: Tensor, pixels: int) -> int:
        size = self.chunk_size or max(_LEAST_CHUNK, pixels // images.shape[2:].numel())
        return math.ceil(len(images) / size)

    def _chunks(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.depends_on_batch:  # batch statistics need the whole batch
            return (images,)
        return images.chunk(self._chunk_count(images, _CHUNK_ON_CPU if images.is_cpu else _CHUNK_ELSEWHERE))

    def _forward_and_backward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Leaves the gradient on the weights. Returns the logits, the loss, and the number of rows that count."""
        run: Callable[..., Tensor] = self.logits_of
        if self.depends_on_batch and self._chunk_count(images, _CHUNK_ELSEWHERE) > 1:  # one graph is alive at a time
            run = partial(checkpoint, self.logits_of, use_reentrant=False, preserve_rng_state=False)
        self.optimizer.zero_grad()
        parts = []
        for chunk in self._chunks(images):
            logits = stacked(run(member, chunk) for member in self.members)
            loss, counted = self.student_loss(logits)
            loss = loss / self.task.rows_per_image(chunk)  # an image's rows together count as one sample
            self.optimizer.accumulate(loss * self.loss_scale)
            parts.append((logits.detach(), loss.detach(), counted))
        all_logits, all_losses, counts = zip(*parts, strict=True)
        return checks.finite(torch.cat(all_logits, dim=1)), torch.stack(all_losses).sum(), torch.stack(counts).sum()

    def _unadapted_logits(self, images: Tensor) -> Tensor:
        with using(self.statistics, *self.unadapted.members):
            return torch.cat([self.unadapted(chunk) for chunk in self._chunks(images)], dim=1)
