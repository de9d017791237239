"""One step of CLESP+. docs/clesp_plus.md gives the algorithm."""

import logging
import math
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from tta_plugins.compat.states import upgrade_clesp_plus
from tta_plugins.errors import UserError
from tta_plugins.methods.base import EnsembleMethod, stacked
from tta_plugins.methods.clesp_plus.candidates import (
    RESTORED,
    SHARE,
    SOURCE,
    TAPERED,
    Candidate,
    Views,
    filtered_share,
)
from tta_plugins.methods.clesp_plus.classes import is_ordered, judge_classes
from tta_plugins.methods.clesp_plus.exporting import as_candidate
from tta_plugins.methods.clesp_plus.memory import LEAST_BATCH, Memory
from tta_plugins.methods.clesp_plus.statistics import BlendedStatistics
from tta_plugins.methods.clesp_plus.weighing import SHARPNESS, SPAN, weighed
from tta_plugins.methods.parts import class_mix, losses, voting
from tta_plugins.methods.parts.augment import per_image_view
from tta_plugins.methods.parts.averaging import SourceWeights, move_towards
from tta_plugins.methods.parts.exporting import ordinary_copy
from tta_plugins.methods.parts.norm_layers import norm_parameters
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.methods.parts.precision import without_autocast
from tta_plugins.methods.parts.sizes import in_one_size
from tta_plugins.options import Option

log = logging.getLogger(__name__)
CENTRING = 0.5  # of the mean logits, which is subtracted; less for a member whose larger share leaves less to mend


class Answer(NamedTuple):
    logits: Tensor  # (members, batch, classes)
    log_prior: Tensor | float
    restored: Tensor  # the view to learn on, as it looks much the same in every domain
    doubt: float  # 1 less the best score; 0 if nothing should be learned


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
        sharpness: float = SHARPNESS,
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
        self.memory = Memory()
        self.statistics = BlendedStatistics(self.networks(), self.memory)
        self.views, self.sharpness = Views(filtered_views, despeckle, flip), sharpness
        self.watch_skew, self.use_prior = watch_skew, use_prior
        self.teacher, self.balance, self.augment, self.pull = teacher, balance, augment, pull
        self.distance = losses.TO_TARGET[loss]
        self.waiting: list[tuple[Tensor, Tensor]] = []  # images to learn on, and their logits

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
        teachers = logits if self.teacher == "self" else voting.of_member(logits, voting.elect(logits).teacher)[None]
        probs = (2 * teachers).softmax(2)  # squared, which sharpens them
        if not self.balance:
            return probs
        rate = class_mix.batch_rate(*logits.shape[1:])
        earlier = self.memory.values.get("target mix", class_mix.uniform_like(probs[:, 0])).to(probs)
        self.memory.values["target mix"] = earlier.lerp(probs.mean(1), rate)
        return torch.stack([class_mix.balance(*pair, rate) for pair in zip(probs, earlier, strict=True)])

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
        self.waiting = [*self.waiting, (images.detach().clone(), logits)]
        if sum(len(waited) for waited, _ in self.waiting) >= 2 * LEAST_BATCH:
            images = in_one_size([waited.to(images) for waited, _ in self.waiting])
            logits = torch.cat([known.to(logits) for _, known in self.waiting], dim=1)
            self.waiting = []
            self._learn(images, logits, doubt)

    def adapt(self, images: Tensor) -> Tensor:
        if self.optimizer.trained[0].dtype in (torch.float16, torch.bfloat16):
            raise UserError(
                "CLESPPlus takes steps too small for 16-bit weights. Keep the members in float32, with .float(), and "
                "for speed call it under torch.autocast(device, torch.bfloat16)."
            )
        answer = self._answer(images)
        if self.optimizer.settings.lr and answer.doubt > 0:
            self._learn_when_enough(answer.restored, answer.logits, answer.doubt)
        return answer.logits + answer.log_prior

    @torch.no_grad()
    def exported_networks(self, images: Tensor) -> list[nn.Module]:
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

    def get_extra_state(self) -> Any:
        return list(self.waiting)

    def extra_state_without_images(self) -> Any:
        return []

    def set_extra_state(self, state: Any) -> None:
        self.waiting = list(state)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        upgrade_clesp_plus(state_dict, prefix, self._start)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
