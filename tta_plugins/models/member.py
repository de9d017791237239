"""A network together with its input normalisation."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tta_plugins.errors import UserError, first_line
from tta_plugins.files import fingerprint


class Member(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        *,
        side: int = 0,
        published_accuracy: float | None = None,
        published: bool = False,
        gives_probabilities: bool = False,
    ) -> None:
        """`side` is the size of the training images, if known; `published` says that the weights are released ones."""
        super().__init__()
        self.network = network
        self.set_normalisation(mean, std)
        self.side, self.published, self.published_accuracy = side, published, published_accuracy
        self.gives_probabilities = gives_probabilities
        self.name = type(network).__name__
        self.layout = torch.contiguous_format
        self.eval()

    def set_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> None:
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.network(((images - self.mean) / self.std).contiguous(memory_format=self.layout))
        return outputs.clamp_min(1e-12).log() if self.gives_probabilities else outputs

    @torch.no_grad()
    def count_classes(self, images: Tensor) -> int:
        try:
            outputs = self(images)
        except (RuntimeError, AssertionError, ValueError, TypeError) as error:
            raise UserError(
                f"{self.name} fails on images of shape {tuple(images.shape)}: {first_line(error)}"
            ) from error
        if not isinstance(outputs, Tensor) or outputs.dim() != 2 or outputs.shape[1] < 2:
            raise UserError(f"{self.name} must return one tensor of logits, (batch, classes).")
        if not outputs.isfinite().all():
            raise UserError(f"{self.name} predicts NaN or infinity before any adaptation. Check its weights.")
        return outputs.shape[1]

    def try_channels_last(self, images: Tensor) -> None:
        """Convolutions are faster with channels last, but a network that calls `view` on feature maps cannot run so."""
        for self.layout in (torch.channels_last, torch.contiguous_format):
            self.network.to(memory_format=self.layout)  # type: ignore[call-overload]
            try:
                self.count_classes(images)
                return
            except UserError:
                continue

    def weights_hash(self) -> str:
        tensors = [*self.network.state_dict().values(), self.mean, self.std]
        return fingerprint(*(value.cpu().float().numpy().tobytes() for value in tensors if isinstance(value, Tensor)))
