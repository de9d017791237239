"""The base classes of the methods that adapt one network."""

from abc import abstractmethod
from typing import Any

from torch import Tensor, nn

from tta_plugins.core.method import Method
from tta_plugins.core.norm import norm_parameters, use_batch_statistics, use_statistics
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.models.member import Member


class ModelMethod(Method):
    """A method for one network. Write `adapt(images)`, which returns logits of shape (rows, classes).

    On an ensemble, each member gets a method of its own, and their outputs are combined.

    Args:
        model: It is adapted in place. `self.model` holds it as a `Member`, frozen and in eval mode.
        options: Values for the attributes that the class declares with `option`.
    """

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(**options)
        self.model = Member.of(model).eval().requires_grad_(False)
        use_statistics(model, None)  # an earlier method may have switched them

    def predict(self, images: Tensor) -> Tensor:
        return self.logits_of(self.model, images)

    def networks(self) -> list[nn.Module]:
        return [self.model]


class NormTuning(ModelMethod):
    """The shape that Tent gave the field: batch statistics, and one step on the norm layers. Write `loss`.

    Args:
        model: It is adapted in place.
        optim: The optimizer of the norm layers' scales and shifts. By default, Adam at 1e-3.
        options: Values for the attributes that the class declares with `option`.
    """

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, **options: Any) -> None:
        super().__init__(model, **options)
        use_batch_statistics(model)
        self.optimizer = optim.on(model)(self.trained_parameters())

    def trained_parameters(self) -> list[nn.Parameter]:
        """Those that the optimizer gets."""
        return norm_parameters(self.model)

    @abstractmethod
    def loss(self, images: Tensor, logits: Tensor) -> Tensor | None:
        """The scalar to minimise, or None to learn nothing from this batch."""

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.logits_of(self.model, images)
        loss = self.loss(images, logits)
        if loss is not None:
            self.optimizer.minimise(loss)
            self.log(loss=loss)
        return logits
