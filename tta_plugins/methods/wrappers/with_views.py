"""The control for CLESP+: any method, answering from its two filtered views as well, under the same weighing."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.compat.states import upgrade_with_views
from tta_plugins.methods.clesp_plus.candidates import DESPECKLED, RESTORED, TAPERED, Candidate, Views
from tta_plugins.methods.clesp_plus.memory import Memory
from tta_plugins.methods.clesp_plus.weighing import SHARPNESS, answers, score, weighted_mean
from tta_plugins.methods.wrappers.per_member import PerMember

AS_GIVEN = TAPERED  # here the method decides the statistics, so only a candidate's view counts


class PerMemberWithViews(PerMember):
    """Learns from the images as given, exactly as `PerMember` does. No view rests."""

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__(members)
        self.memory = Memory()
        self.corrections = [method.hand_over_correction() for method in self.methods]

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
        return torch.stack([correct(each) for correct, each in zip(self.corrections, logits, strict=True)])

    def predict(self, images: Tensor) -> Tensor:
        with self.memory.left_as_it_is():
            return self._weighed(images, super().predict)

    def sees_batch(self) -> bool:
        return True

    def replayable(self, batch_size: int) -> bool:
        return False

    def answers_after_learning(self, batch_size: int) -> bool:
        return False  # the other views are predicted first

    def undo_steps(self) -> None:
        super().undo_steps()
        self.memory.forget("")

    def reset(self) -> None:
        super().reset()
        self.memory.forget("")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        upgrade_with_views(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
