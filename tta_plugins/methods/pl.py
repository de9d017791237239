"""Hard pseudo-labelling: cross-entropy to the model's own top class (Lee, 2013), on the norm layers."""

from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.methods.parts.norm_tuning import NormTuning
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.options import Option


class PseudoLabel(NormTuning):
    options = {"threshold": Option("PL.THRESHOLD", low=0, high=1)}
    leaves_frozen_weights = True

    def __init__(self, model: nn.Module, optim: Optim = Optim(), threshold: float = 0.0) -> None:
        super().__init__(model, optim)
        self.threshold = threshold

    def loss(self, images: Tensor, logits: Tensor) -> Tensor | None:
        confident = logits[logits.softmax(1).amax(1) >= self.threshold]
        return F.cross_entropy(confident, confident.argmax(1)) if len(confident) else None
