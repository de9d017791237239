"""ASR: ROID with adaptive and selective resets (ICLR 2026, github.com/YonseiML/asr)."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tta_plugins.core.averaging import RunningMean, move_towards, overwrite, replaced_by
from tta_plugins.core.losses import entropy
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.declarations import option, register
from tta_plugins.methods.roid import ROID, correct_prior

_RATE_AT_A_RESET = 0.1  # of the Fisher information and of the mean weights


class Progress(NamedTuple):
    steps: int = 0  # since the last reset
    running_entropy: float = 0.0
    changed: float = 0.0  # the share of the last batch that the source answers otherwise


@register("asr", "ASR")
class ASR(ROID):
    """Resets the last layers when the predictions concentrate, and holds on to what it had learned by a penalty.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        most_rate: Of the running entropy. It falls to 0 as the answers part from the source's.
        penalty: The weight of the Fisher penalty when all answers differ from the source's.
        first_spread: The running entropy starts as that of an even mix of this share of the classes.
        most_kept: The share of the trained tensors, from the first, that a reset keeps at most.
        gap_weight: How much less it keeps for each nat by which the entropy fell short.
        resets: What a reset changes. "anchor" is the weights that ROID pulls the model towards, as in the authors'
            code. "model" is the model itself, as in their paper.
        weighting: Whether images are weighted by their certainty and diversity.
        prior_correction: Whether the answers are rescaled by the batch's mix of classes.
        consistency: Whether an augmented copy must give the same answer.
        source_momentum: The share of their own values that the weights keep at each step. The rest is the anchor's.
        probs_momentum: Of the running mean prediction, from which diversity is measured.
        temperature: Of the images' weights.
    """

    most_rate = option("ASR.M0", 0.15, low=0, high=1)
    penalty = option("ASR.P0", 5.0, low=0)
    first_spread = option("ASR.A0", 0.5, above=0, high=1)
    most_kept = option("ASR.R0", 0.5, low=0, high=1)
    gap_weight = option("ASR.R1", 20.0, low=0)
    resets = option("ASR.RESETS", "anchor", choices=("anchor", "model"))

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, **options: Any) -> None:
        super().__init__(model, optim, **options)
        self.progress = Progress()
        self.anchor = nn.ParameterList(each.clone() for each in self.source.values()).requires_grad_(False)
        self.since_reset, self.remembered = RunningMean(), RunningMean()  # of the squared gradients and the weights

    def get_extra_state(self) -> Any:
        return tuple(self.progress)

    def set_extra_state(self, state: Any) -> None:
        self.progress = Progress(*state)

    def ensemble_weights(self) -> None:
        move_towards(self.optimizer.trained, self.anchor, 1 - self.source_momentum)

    def _add_penalty(self) -> None:
        trained = self.optimizer.trained
        weights = torch.cat([weight.flatten() for weight in trained])
        gradient = torch.cat([(0 * each if each.grad is None else each.grad).flatten() for each in trained])
        now = torch.stack([gradient.square(), weights]).detach()
        self.since_reset.update(now, 1 / (self.progress.steps + 1))
        fisher, means = self.remembered.value(torch.zeros_like(now))
        self.optimizer.accumulate(self.penalty * self.progress.changed**2 * (fisher * (weights - means) ** 2).sum())

    def _reset_last_layers(self, gap: float) -> None:
        self.remembered.update(self.since_reset.mean, _RATE_AT_A_RESET)
        kept = math.ceil(max(0, self.most_kept - self.gap_weight * gap) * len(self.optimizer.trained))
        weights = [*self.optimizer.trained[:kept], *self.source.values()[kept:]]
        overwrite(self.anchor if self.resets == "anchor" else self.optimizer.trained, weights)
        self.optimizer.state.clear()
        self.mean_probs.started.fill_(False)

    @torch.no_grad()
    def _watch(self, images: Tensor, logits: Tensor) -> None:
        with replaced_by(self.optimizer.trained, self.source.values()):
            differs = self.model(images).argmax(1) != logits.argmax(1)
        changed, now = torch.stack([differs.float().mean(), entropy(logits.mean(0))]).tolist()
        steps, running, _ = self.progress
        running = running if steps else math.log(self.first_spread * logits.shape[1])
        self.log(reset=float(now < running))
        if now < running:
            self._reset_last_layers(running - now)
            self.progress = Progress(changed=changed)
        else:
            self.progress = Progress(steps + 1, running + self.most_rate * (1 - changed) * (now - running), changed)

    def adapt(self, images: Tensor) -> Tensor:
        logits, loss = self.take_gradient(images)
        self._add_penalty()
        self.optimizer.apply_gradients(loss)
        self.ensemble_weights()
        self._watch(images, logits)
        return correct_prior(logits) if self.prior_correction else logits
