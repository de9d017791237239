"""An example plugin: Tent, on the confident samples only."""

from torch import Tensor, nn

from tta_plugins import NormTuning, Optim, Option


class ConfidentTent(NormTuning):
    options = {"threshold": Option("CONFIDENT_TENT.THRESHOLD", low=0, high=1)}

    def __init__(self, model: nn.Module, optim: Optim = Optim(), threshold: float = 0.7) -> None:
        super().__init__(model, optim)
        self.threshold = threshold

    def loss(self, images: Tensor, logits: Tensor) -> Tensor | None:
        kept = logits[logits.softmax(1).amax(1) > self.threshold]
        return -(kept.softmax(1) * kept.log_softmax(1)).sum(1).mean() if len(kept) else None
