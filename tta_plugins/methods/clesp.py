"""CLESP as published: for each sample, every member learns from the one most confident of the voted class."""

import math
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from tta_plugins.compat.states import upgrade_clesp
from tta_plugins.methods.base import EnsembleMethod, stacked
from tta_plugins.methods.parts import class_mix, losses, voting
from tta_plugins.methods.parts.averaging import RunningMean
from tta_plugins.methods.parts.norm_layers import (
    BatchNorm,
    batch_statistics,
    norm_parameters,
    statistics_in_use,
    use_statistics,
)
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.options import Option

# A hard label as logits: one-hot to float32 precision, yet finite in the reverse term of the symmetric loss.
_HARD_LABEL_LOGIT = 30.0
_SAMPLES_BEFORE_JUDGING = 8
VOTE_SPAN = 500  # images after which a vote counts 1 / e
# Pixels in a chunk of the batch. A CPU is as fast on few; a GPU needs more to be kept busy.
_CHUNK_ON_CPU, _CHUNK_ELSEWHERE, _LEAST_CHUNK = 40 * 32**2, 12 * 224**2, 8


def _trained_parameters(members: nn.Module, which: str) -> list[nn.Parameter]:
    if which == "norm":
        return [parameter for member in members.children() for parameter in norm_parameters(member)]
    layers = [layer for layer in members.modules() if which == "all" or not isinstance(layer, BatchNorm)]
    return [parameter for layer in layers for parameter in layer.parameters(recurse=False)]


class CLESP(EnsembleMethod):
    """Adapts `members` in place. The rollback is the one departure from the paper, and `guard` 0 switches it off.

    `chunk_size` images are backpropagated at a time, which gives the same step in less memory; 0 goes by their size.
    """

    options = {
        "teacher": Option("CLESP.TEACHER", choices=("paper", "mean", "hard")),
        "loss": Option("CLESP.LOSS", choices=tuple(losses.TO_TARGET)),
        "detach": Option("CLESP.DETACH"),
        "ties": Option("CLESP.TIES", choices=("discard", "keep")),
        "batch_norm": Option("CLESP.BN", choices=("frozen", "batch")),
        "trained": Option("CLESP.PARAMS", choices=("all_but_bn", "all", "norm")),
        "loss_scale": Option("CLESP.LOSS_SCALE", above=0),
        "guard": Option("CLESP.GUARD", low=0, high=1),
    }
    default_combine = "vote"
    least_members = 2
    learned_from: Tensor

    def __init__(
        self,
        members: Iterable[nn.Module],
        optim: Optim = Optim(),
        *,
        combine: str | None = None,
        teacher: str = "paper",
        loss: str = "cross_entropy",
        detach: bool = True,
        ties: str = "discard",
        batch_norm: str = "frozen",
        trained: str = "all_but_bn",
        loss_scale: float = 1e-10,
        guard: float = 0.99,
        chunk_size: int = 0,
    ) -> None:
        super().__init__(members, combine)
        self.members.requires_grad_(False)
        use_statistics(self.members, batch_statistics if batch_norm == "batch" else None)
        self.optimizer = optim(_trained_parameters(self.members, trained))
        self.teacher, self.detach, self.ties, self.loss_scale, self.guard = teacher, detach, ties, loss_scale, guard
        self.distance = losses.TO_TARGET[loss]
        self.votes = RunningMean()  # by class: those of the adapted members, and those of the unadapted
        self.register_buffer("learned_from", self.optimizer.diverged.new_zeros((), dtype=torch.long))
        self._movement_judged = False
        self.chunk_size, self.images_interact = chunk_size, bool(statistics_in_use(self.members))

    def _target(self, logits: Tensor, election: voting.Election) -> Tensor:
        if self.teacher == "hard":
            voted = election.scores.argmax(1, keepdim=True)
            return torch.zeros_like(election.scores).scatter_(1, voted, _HARD_LABEL_LOGIT)
        logits = logits.detach() if self.detach else logits
        if self.teacher == "mean":
            return logits.log_softmax(2).logsumexp(0)
        return voting.of_member(logits, election.teacher)

    def loss(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 2, summed over the samples that count, before scaling; and the number of those."""
        election = voting.elect(logits)
        counts = election.decided | (self.ties == "keep")
        per_sample = self.distance(logits, self._target(logits, election)).mean(0)
        return (per_sample * counts).sum(), counts.sum()

    def _chunks(self, images: Tensor, pixels: int) -> int:
        return math.ceil(len(images) / (self.chunk_size or max(_LEAST_CHUNK, pixels // images.shape[2:].numel())))

    def _logits_in_parts(self, images: Tensor) -> Iterator[Tensor]:
        """Batch statistics need the whole batch. A large one then goes through each member again, in backward."""
        if not self.images_interact:
            yield from map(
                super().predict,
                images.chunk(self._chunks(images, _CHUNK_ON_CPU if images.is_cpu else _CHUNK_ELSEWHERE)),
            )
        elif self._chunks(images, _CHUNK_ELSEWHERE) > 1:
            again = partial(checkpoint, use_reentrant=False, preserve_rng_state=False)
            yield stacked([again(member, images) for member in self.members])
        else:
            yield super().predict(images)

    def _unadapted_weights(self, number: int) -> dict[str, Tensor]:
        """Those that `reset` keeps anyway."""
        trained = [(name, weight) for name, weight in self.members[number].named_parameters() if weight.requires_grad]
        return {name: self._start[f"members.{number}.{name}"].to(weight) for name, weight in trained}

    @torch.no_grad()
    def _unadapted(self, images: Tensor) -> Tensor:
        whole = self.images_interact or not images.is_cpu
        chunks = images.chunk(1 if whole else self._chunks(images, _CHUNK_ON_CPU))
        weights = map(self._unadapted_weights, range(len(self.members)))
        return stacked(
            [
                torch.cat([functional_call(member, own, chunk) for chunk in chunks])
                for member, own in zip(self.members, weights, strict=True)
            ]
        )

    def _adapted_lead(self) -> bool:
        if not self.guard or not self.votes.started:
            return True
        adapted, unadapted = class_mix.evenness(self.votes.mean / self.votes.mean[0].sum())
        return bool(adapted > unadapted)

    def _has_fallen_behind(self, adapted: Tensor, unadapted: Tensor) -> bool:
        """Count both sides' votes on this batch, and compare their evenness."""
        voted = [voting.elect(logits).scores.argmax(1) for logits in (adapted, unadapted)]
        shares = torch.stack([each.bincount(minlength=adapted.shape[2]) / len(each) for each in voted])
        votes = self.votes.update(shares, 1 - math.exp(-adapted.shape[1] / VOTE_SPAN), torch.zeros_like(shares))
        ours, theirs = class_mix.evenness(votes / votes[0].sum())
        return bool(ours < self.guard * theirs)

    def _roll_back(self) -> None:
        kept = {name: value for name, value in self._start.items() if name.startswith(("members.", "optimizer."))}
        self.load_state_dict(kept, strict=False)
        self.votes.mean[0] = self.votes.mean[1]
        self.optimizer.zero_grad()

    def predict(self, images: Tensor) -> Tensor:
        return super().predict(images) if self._adapted_lead() else self._unadapted(images)

    def sees_batch(self) -> bool:
        return self.images_interact

    def adapt(self, images: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        parts = []
        for logits in self._logits_in_parts(images):
            loss, samples = self.loss(logits)
            self.optimizer.accumulate(loss * self.loss_scale)
            parts.append((logits.detach(), loss.detach(), samples))
        all_logits, all_losses, all_samples = zip(*parts, strict=True)
        logits, samples = torch.cat(all_logits, dim=1), torch.stack(all_samples).sum()
        if self.guard and not images.is_meta:
            unadapted = self._unadapted(images) if self.optimizer.get_buffer("steps0") else logits
            behind = logits.isfinite().all() and self._has_fallen_behind(logits, unadapted)
            self.counts.update(rollbacks=int(behind), answered=len(images) * self._adapted_lead())
            if behind:
                self._roll_back()
                return unadapted
            logits = logits if self._adapted_lead() or not logits.isfinite().all() else unadapted
        self.optimizer.apply_gradients(torch.stack(all_losses).sum(), when=samples > 0)
        self.learned_from.add_(samples)
        return logits

    def exported_networks(self, images: Tensor) -> list[nn.Module]:
        """The side that answers."""
        copies = super().exported_networks(images)
        for number, copy in enumerate(copies) if not self._adapted_lead() else ():
            copy.load_state_dict(self._unadapted_weights(number), strict=False)
        return copies

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        upgrade_clesp(state_dict, prefix, self._start)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    @torch.no_grad()
    def check(self) -> None:
        super().check()
        if self._movement_judged or self.learned_from < _SAMPLES_BEFORE_JUDGING or self.counts["rollbacks"]:
            return
        self._movement_judged = True
        pairs = [(now, self._start[name].to(now)) for name, now in self.named_parameters() if now.requires_grad]
        largest_change = max((now - before).abs().max().item() for now, before in pairs)
        typical = sum(now.float().abs().sum().item() for now, _ in pairs) / sum(now.numel() for now, _ in pairs)
        if largest_change < typical * torch.finfo(torch.float32).eps:
            warnings.warn(
                f"CLESP's updates change no weight beyond rounding: a loss scale of {self.loss_scale:g} vanishes under "
                "SGD or float16. Use Adam and float32 weights, or raise CLESP.LOSS_SCALE.",
                stacklevel=2,
            )
