"""RPL: pseudo-labels under the generalised cross-entropy (Rusak et al., 2022, arXiv:2104.12928)."""

from torch import Tensor, nn

from tta_plugins.methods.parts.norm_tuning import NormTuning
from tta_plugins.methods.parts.optimizer import Optim
from tta_plugins.options import Option


class RPL(NormTuning):
    options = {"q": Option("RPL.Q", above=0, high=1)}
    leaves_frozen_weights = True

    def __init__(self, model: nn.Module, optim: Optim = Optim(), q: float = 0.8) -> None:
        super().__init__(model, optim)
        self.q = q

    def loss(self, images: Tensor, logits: Tensor) -> Tensor:
        confidence = logits.softmax(1).max(1).values
        return ((1 - confidence**self.q) / self.q).mean()

    def replayable(self, batch_size: int) -> bool:
        return True
