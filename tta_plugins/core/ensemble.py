"""Methods over several members, and any single-model method as one of them."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn

from tta_plugins.core import losses
from tta_plugins.core.export import ordinary_copy
from tta_plugins.core.method import Method
from tta_plugins.core.model_method import ModelMethod
from tta_plugins.core.norm import statistics_in_use
from tta_plugins.declarations import argument_defaults, options_of
from tta_plugins.errors import UserError, choose, explaining
from tta_plugins.models.member import Member
from tta_plugins.names import RULES
from tta_plugins.tasks.task import Task


def stacked(logits: Iterable[Tensor]) -> Tensor:
    """The members' logits as one tensor."""
    outputs = list(logits)
    if len({output.shape for output in outputs}) > 1:
        raise UserError(f"The members have different class counts: {[output.shape[-1] for output in outputs]}.")
    return (outputs[0][None] if len(outputs) == 1 else torch.stack(outputs)).float()


class EnsembleMethod(Method):
    """A method over several networks. Write `adapt(images)`, which returns logits of shape (members, rows, classes).

    A call combines the members' logits into one set of scores.

    Args:
        members: They are adapted in place. `self.members` holds each as a `Member`, in eval mode.
        combine: "mean_logit", "mean_prob" or "vote". By default the first, unless the class has its own.
        options: Values for the attributes that the class declares with `option`.
    """

    least_members: ClassVar[int] = 1

    def __init__(self, members: Iterable[nn.Module], combine: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.members = nn.ModuleList(self._as_members(members)).eval()
        self.combine = choose("combine", combine or self.defaults.get("MODEL.COMBINE", "mean_logit"), RULES)
        require_members(type(self), {}, len(self.members))

    @classmethod
    def _as_members(cls, models: Any) -> Any:
        return [Member.of(model) if isinstance(model, nn.Module) else model for model in models]

    def predict(self, images: Tensor) -> Tensor:
        return stacked(self.logits_of(member, images) for member in self.members)

    def networks(self) -> list[nn.Module]:
        return list(self.members)

    def as_scores(self, logits: Tensor) -> tuple[Tensor, bool]:
        combined = losses.combine(logits, self.combine)
        return super().as_scores(combined) if self.combine == "mean_logit" else (combined, False)


class PerMember(EnsembleMethod):
    """The fair control for an ensemble method: a single-model method, run on each member separately."""

    @classmethod
    def _as_members(cls, models: Any) -> Any:
        """Its `members` are those methods."""
        return list(models)

    def _constructed(self) -> None:
        """Each method has remembered its own start."""
        self.least_images = max(method.least_images for method in self.methods)
        self.task = self.methods[0].task
        self.eval()

    @property
    def methods(self) -> list[Method]:
        return cast(list[Method], list(self.members))

    def set_task(self, task: Task) -> None:
        for method in self.methods:
            method.set_task(task)
        self.task = task

    def prepare(self, images: Tensor) -> None:
        for method in self.methods:
            method.prepare(images)

    def adapt(self, images: Tensor) -> Tensor:
        return stacked(method.adapt(images).detach() for method in self.methods)

    def predict(self, images: Tensor) -> Tensor:
        return stacked(method.predict(images) for method in self.methods)

    def reset(self) -> None:
        for method in self.methods:
            method.reset()

    def networks(self) -> list[nn.Module]:
        return [network for method in self.methods for network in method.networks()]

    def networks_for_skipped_batches(self) -> list[nn.Module]:
        return [network for method in self.methods for network in method.networks_for_skipped_batches()]

    def export(self, images: Tensor) -> list[nn.Module]:
        return [network for method in self.methods for network in method.export(images)]

    def answers_after_learning(self, batch_size: int) -> bool:
        return all(method.answers_after_learning(batch_size) for method in self.methods)

    def _take_logged(self) -> list[tuple[str, str, Any]]:
        return [
            (str(number), name, value)
            for number, method in enumerate(self.methods)
            for _, name, value in method._take_logged()
        ]


class Unadapted(nn.Module):
    """Frozen copies of the members as they were given. They follow `to`, and are no part of a state dict."""

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = [Member.of(ordinary_copy(member)).eval().requires_grad_(False) for member in members]

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        return stacked(member.task.logits_of(member, images.to(member.mean)) for member in self.members)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        for member in self.members:
            member._apply(*args, **kwargs)
        return self


def depends_on_batch(method: Method) -> bool:
    """Unless the method says, it does if a layer uses the batch's statistics, and may if `predict` is its own."""
    if method.depends_on_batch is not None:
        return method.depends_on_batch
    if isinstance(method, PerMember):
        return any(map(depends_on_batch, method.methods))
    return type(method).predict not in (ModelMethod.predict, EnsembleMethod.predict) or bool(statistics_in_use(method))


def _lists(method: type[Method], arguments: dict[str, Any]) -> dict[str, Sequence[Any]]:
    """The arguments that have a value for each member."""
    per_member = [name for name, option in options_of(method).items() if option.per_member]
    return {name: arguments[name] for name in per_member if isinstance(arguments.get(name), list | tuple)}


def require_members(method: type[Method], arguments: dict[str, Any], count: int) -> None:
    if issubclass(method, EnsembleMethod) and count < method.least_members:
        raise UserError(
            f"{method.__name__} needs at least {method.least_members} members (MODEL.MEMBERS), not {count}."
        )
    for name, values in _lists(method, arguments).items():
        if len(values) != count:
            key = options_of(method)[name].key
            raise UserError(f"{key} has {len(values)} values for {count} member(s). Give one, or one for each.")


def as_ensemble(
    method: Any, members: Sequence[Any], arguments: dict[str, Any], offered: dict[str, Any], wrap: Any = PerMember
) -> EnsembleMethod:
    """Any method on any number of members. Of the `offered` arguments, a constructor gets those that it names."""
    taken = argument_defaults(method) | options_of(method)
    arguments = arguments | {name: value for name, value in offered.items() if name in taken}
    require_members(method, arguments, len(members))
    if issubclass(method, EnsembleMethod):
        return method(members, **arguments)
    methods = []
    for number, member in enumerate(members):
        own = {name: values[number] for name, values in _lists(method, arguments).items()}
        if "optim" in arguments:
            own["optim"] = arguments["optim"].on(member)
        with explaining(f"{method.__name__} on {getattr(member, 'name', 'a member')}", UserError):
            methods.append(method(member, **arguments | own))
    return wrap(methods)
