"""What every method is: a module that predicts a batch, then learns from it."""

import inspect
import warnings
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from tta_plugins.catalogue import REVISIONS, RULES
from tta_plugins.compat.attributes import EarlierAttributes
from tta_plugins.errors import UserError, choose
from tta_plugins.methods.parts import refusals, voting
from tta_plugins.methods.parts.construction import Constructed
from tta_plugins.methods.parts.exporting import shares_in_use, with_statistics
from tta_plugins.methods.parts.norm_layers import batch_norms, statistics_in_use
from tta_plugins.methods.parts.optimizer import Optimizer
from tta_plugins.methods.parts.ownership import Claim
from tta_plugins.methods.parts.state import Resettable
from tta_plugins.methods.parts.step_checks import StepChecks
from tta_plugins.options import Option
from tta_plugins.utils.locking import one_at_a_time


class Method(Resettable, EarlierAttributes, metaclass=Constructed):
    """Subclass `ModelMethod` or `EnsembleMethod`, and write `adapt`. docs/howto/own-method.md explains the rest."""

    options: ClassVar[Mapping[str, Option]] = {}  # constructor argument -> its config key
    preferred_keys: ClassVar[Mapping[str, Any]] = {}  # its own defaults for the keys that all methods share
    revision: ClassVar[int] = 1  # raise it when the same options give other predictions
    resnet_and_vit_lr: ClassVar[tuple[float, float] | None] = None  # SGD's published rates, if they differ
    needs_source_labels: ClassVar[bool] = False  # whether `source` gives pairs of images and labels
    depends_on_batch: bool | None = None  # whether `predict` answers otherwise among other images
    shrinks_logits: bool = False  # whether it multiplies them by class shares, so by about 1 / classes
    worked_out: str = ""  # for the log: a setting that the constructor derived from its model
    _takes_one_model: ClassVar[bool] = False
    _checks: StepChecks

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()  # of events, for a run's record; no reset clears them

    @abstractmethod
    def adapt(self, images: Tensor) -> Tensor:
        """Predict logits for the batch, then learn from it. Gradients are enabled."""

    @abstractmethod
    def predict(self, images: Tensor) -> Tensor:
        """Predict logits without changing any state. Gradients are disabled."""

    @abstractmethod
    def networks(self) -> list[nn.Module]:
        """The adapted networks, one per member."""

    def forward(self, images: Tensor) -> Tensor:
        return self.step(images)

    @one_at_a_time
    def step(self, images: Tensor) -> Tensor:
        """`adapt`, whatever the caller's gradient mode, and checked. A batch that is refused leaves no trace."""
        refusals.require_batch(images)
        with torch.inference_mode(False), torch.enable_grad():
            if images.is_meta or "_checks" not in vars(self):  # there are no values, or the constructor is calling
                return self.adapt(images).detach()
            with self._checks.around(self, self.networks(), images):
                logits = self.adapt(images.clone() if images.is_inference() else images).detach()
                self.check()
                refusals.require_answers(logits, self.networks(), images)
        return logits

    def check(self) -> None:
        """Raise or warn about the steps so far. Kept out of `adapt`, as it waits for the device."""
        for child in self.children():
            if isinstance(child, Method | Optimizer):
                child.check()

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        """Whether the constructor, given these options, takes clean batches as `source`."""
        return False

    @classmethod
    def takes_whole_images(cls, arguments: Mapping[str, Any]) -> bool:
        """Whether a run gives it each photograph alone and uncropped, since it makes crops of its own."""
        return False

    def sees_batch(self) -> bool:
        """Unless the method says, it does if a layer uses the batch's statistics, and may if `predict` is its own."""
        if self.depends_on_batch is not None:
            return self.depends_on_batch
        own_predict = type(self).predict not in (ModelMethod.predict, EnsembleMethod.predict)
        return own_predict or bool(statistics_in_use(self))

    def answers_after_learning(self, batch_size: int) -> bool:
        """Whether `adapt` returns its final answer, so that an episodic run need not predict the batch again."""
        return False

    def hand_over_correction(self) -> Callable[[Tensor], Tensor]:
        """Stop rescaling the logits that `adapt` returns, and give that last step to a caller who first weighs them."""
        return lambda logits: logits

    def replayable(self, batch_size: int) -> bool:
        """Whether `adapt` has fixed shapes, never waits for the device, and changes only tensors, in place."""
        return False

    def exported_networks(self, images: Tensor) -> list[nn.Module]:
        """Ordinary copies of `networks` that keep the adaptation, with statistics from these images of the stream."""
        return [with_statistics(network, images, shares_in_use(network)) for network in self.networks()]

    def train(self, mode: bool = True) -> Self:
        """Members stay in eval mode, so dropout is always off."""
        return super().train(False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if inspect.isfunction(predict := vars(cls).get("predict")):  # it may swap weights or statistics for a while
            cls.predict = one_at_a_time(predict)  # type: ignore[method-assign]
        if cls.__module__.startswith("tta_plugins.methods."):  # reports read these without importing any method
            cls.revision = REVISIONS.get(cls.__module__.split(".")[2], 1)

    def _finish_construction(self) -> None:
        self.eval()
        self._remember_start()
        claim = Claim(self)
        for inner in self.modules():
            if isinstance(inner, Method):
                inner._checks = StepChecks(claim)


class ModelMethod(Method):
    """Adapts one network. Logits are (batch, classes)."""

    _takes_one_model = True

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)

    def predict(self, images: Tensor) -> Tensor:
        return self.model(images)

    def networks(self) -> list[nn.Module]:
        return [self.model]

    def _finish_construction(self) -> None:
        if any(layer.training for layer in batch_norms(self.model)):
            warnings.warn(
                f"{type(self).__name__} puts BatchNorm in train mode, which is undone: its layers use their stored "
                "statistics. For the batch's, call use_batch_statistics(model).",
                stacklevel=3,
            )
        super()._finish_construction()


class EnsembleMethod(Method):
    """Adapts several networks. `adapt` and `predict` give (members, batch, classes); a call combines the members."""

    default_combine: ClassVar[str] = "mean_logit"
    least_members: ClassVar[int] = 1

    def __init__(self, members: Iterable[nn.Module], combine: str | None = None) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.combine = choose("combine", combine or self.default_combine, RULES)
        self.require_members(len(self.members))

    @classmethod
    def require_members(cls, count: int) -> None:
        if count < cls.least_members:
            raise UserError(f"{cls.__name__} needs at least {cls.least_members} members (MODEL.MEMBERS), not {count}.")

    def predict(self, images: Tensor) -> Tensor:
        return stacked([member(images) for member in self.members])

    def networks(self) -> list[nn.Module]:
        return list(self.members)

    def forward(self, images: Tensor) -> Tensor:
        return voting.combine(self.step(images), self.combine)


def stacked(logits: list[Tensor]) -> Tensor:
    """The members' logits as one tensor."""
    if len({output.shape for output in logits}) > 1:
        raise UserError(f"The members have different class counts: {[output.shape[-1] for output in logits]}.")
    return torch.stack(logits).float()
