"""What every method is: a module that predicts a batch, then learns from it."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from tta_plugins.core import checks
from tta_plugins.core.export import with_statistics
from tta_plugins.core.norm import norm_parameters, use_batch_statistics, use_statistics
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.core.state import Constructed, Stateful, one_at_a_time, snapshot
from tta_plugins.declarations import Declaration, Option, options_of
from tta_plugins.errors import unknown
from tta_plugins.models.member import as_outputs, logits_of


class Method(Stateful, metaclass=Constructed):
    """Subclass `NormTuning`, `ModelMethod` or `EnsembleMethod`. docs/howto/own-method.md explains the rest."""

    declared: ClassVar[Declaration] = Declaration()  # by `register`
    revision: ClassVar[int] = 1
    options: ClassVar[Mapping[str, Option]] = {}  # constructor argument -> its config key
    needs_source_labels: ClassVar[bool] = False  # whether `source` gives pairs of images and labels
    segments: ClassVar[bool] = False  # whether it takes a segmenter, whose pixels are then the samples
    predicts_first: ClassVar[bool] = True  # whether `adapt` returns what `predict` would have
    depends_on_batch: bool | None = None  # whether `predict` answers otherwise among other images

    @abstractmethod
    def adapt(self, images: Tensor) -> Tensor:
        """Predict logits for the batch, then learn from it. Gradients are enabled."""

    @abstractmethod
    def predict(self, images: Tensor) -> Tensor:
        """Predict logits without changing any state. Gradients are disabled."""

    def reset(self) -> None:
        """Return to the state that the constructor left."""
        self.load_state_dict(self._start)

    def log(self, **values: Tensor | float) -> None:
        """Report numbers of this step, or tensors to average. A run stores them, and `report` plots them."""
        for name, value in values.items():
            value = value.detach().float().mean() if isinstance(value, Tensor) else float(value)
            total, count = self._logged.get(name, (0.0, 0))
            self._logged[name] = total + value, count + 1

    @abstractmethod
    def networks(self) -> list[nn.Module]:
        """The adapted networks, one per member."""

    def export(self, images: Tensor) -> list[nn.Module]:
        """Ordinary copies of `networks` that keep the adaptation, with statistics from these images of the stream."""
        return [with_statistics(network, images) for network in self.networks()]

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        """Whether the constructor, given these options, takes clean batches as `source`."""
        return cls.needs_source_labels

    def answers_after_learning(self, batch_size: int) -> bool:
        """Whether `adapt` returns its final answer, so that an episodic run need not predict the batch again."""
        return False

    def __init__(self, **options: Any) -> None:
        super().__init__()
        for name, value in options.items():
            if name not in (known := options_of(type(self))):
                raise unknown(f"option of {type(self).__name__}", name, known)
            setattr(self, name, known[name].check(value, name))
        self._logged: dict[str, tuple[Any, int]] = {}  # by name, the sum and the number of the values
        self._shapes: set[tuple] = set()  # of the images that the networks are known to take

    def _constructed(self) -> None:
        checks.claim(self)
        self._start = snapshot(self.eval())

    @one_at_a_time
    def forward(self, images: Tensor) -> Tensor:
        """In someone's own loop. Runs and `adapt` go through an `Adapter` instead."""
        checks.require_fit(self, images)
        with torch.enable_grad():
            logits = checks.finite(self.adapt(images.clone() if images.is_inference() else images).detach())
        return as_outputs(self._combined(logits), images)

    def _combined(self, logits: Tensor) -> Tensor:
        return logits


class ModelMethod(Method):
    """Adapts one network. Logits are (N, classes)."""

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(**options)
        self.model = model.eval().requires_grad_(False)
        use_statistics(model, None)  # an earlier method may have switched them

    def predict(self, images: Tensor) -> Tensor:
        return logits_of(self.model, images)

    def networks(self) -> list[nn.Module]:
        return [self.model]


class NormTuning(ModelMethod):
    """The shape that Tent gave the field: batch statistics, and one step on the norm layers. Write `loss`."""

    def __init__(self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, **options: Any) -> None:
        super().__init__(model, **options)
        use_batch_statistics(model)
        self.optimizer = optim.on(model)(self.trained_parameters())

    def trained_parameters(self) -> list[nn.Parameter]:
        return norm_parameters(self.model)

    @abstractmethod
    def loss(self, images: Tensor, logits: Tensor) -> Tensor | None:
        """The scalar to minimise, or None to learn nothing from this batch."""

    def adapt(self, images: Tensor) -> Tensor:
        logits = logits_of(self.model, images)
        if (loss := self.loss(images, logits)) is not None:
            self.optimizer.minimise(loss)
            self.log(loss=loss)
        return logits
