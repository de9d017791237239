"""CLESP+ itself: it takes each batch through the parts, in the order of `adapt`."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core import losses
from tta_plugins.core.ensemble import EnsembleMethod, stacked
from tta_plugins.core.fetching import on_cpu
from tta_plugins.core.kept import tables_left_as_they_are
from tta_plugins.core.norm import norm_parameters_if_any
from tta_plugins.core.optim import Optim
from tta_plugins.core.state import one_at_a_time
from tta_plugins.declarations import ENCODER, MIRROR, option, register
from tta_plugins.errors import UserError
from tta_plugins.methods import views
from tta_plugins.methods.clesp_plus import exporting
from tta_plugins.methods.clesp_plus.candidates import CANDIDATES, DESPECKLED, RESTORED, SOURCE, Blend, Candidates
from tta_plugins.methods.clesp_plus.class_order import ClassOrder
from tta_plugins.methods.clesp_plus.conditions import Conditions
from tta_plugins.methods.clesp_plus.learning import Learning, Lesson, Recipe
from tta_plugins.methods.clesp_plus.mixture import Mixture, Strength
from tta_plugins.methods.clesp_plus.selection import Selection, summarise, weighted_mean
from tta_plugins.models.encoder import Encoder
from tta_plugins.models.member import Member


class Output(NamedTuple):
    logits: Tensor  # (images, members, rows of an image, classes)
    features: Tensor  # (images, those of all members)


class Group(NamedTuple):
    """The images of a batch that are in one condition. Each candidate has answered the first so many of them."""

    condition: int
    places: Tensor  # in the batch
    outputs: dict[str, Output]
    scored: dict[str, int]  # how many of those each candidate is scored on


class Answer(NamedTuple):
    logits: Tensor  # (members, rows, classes)
    conditions: list[int]  # of each image


def _rows(logits: Tensor) -> Tensor:
    """From the shape of `Output.logits` to (members, rows, classes)."""
    return logits.transpose(0, 1).flatten(1, 2)


def _fetched(tensors: dict[tuple, Tensor]) -> dict[tuple, np.ndarray]:
    """With one wait for the device."""
    copies = on_cpu(list(tensors.values()))
    return {key: copy.numpy().astype(float) for key, copy in zip(tensors, copies, strict=True)}


@register("clesp_plus", "CLESP+", revision=5)
class CLESPPlus(EnsembleMethod):
    """Sorts the images into conditions, answers each condition from its best views, and trains the norm layers.

    Args:
        members: One model or more. They are adapted in place.
        combine: How a call joins their outputs: "mean_logit", "mean_prob" or "vote".
        optim: The optimizer. By default, Adam at 2e-3.
        passes: How much work an image gets, from 1 to 3. So many candidates answer it, on average, and a sixth of
            this is the share of the images that is learned from.
        flip: Whether a mirror image keeps its class.
        encoder: A frozen network whose features the mixture takes in place of the members' own: `hf:NAME`,
            `timm:NAME`, or a module from images in [0, 1] to features.
        use_mixture: Whether a Gaussian mixture of the features corrects the answers.
        teacher: "paper" for that of CLESP, or "self".
        loss: From an augmented image's answer to the teacher's: "symmetric", "cross_entropy" or "kl".
        filtered_views: Whether the images are filtered at all.
        despeckle: Whether one view is a median filter.
        sharpness: How much more a better candidate counts.
        augment: Whether it learns from augmented images.
        pull: How far the weights return to the source's at each step.
        watch_skew: Whether it tests for uneven and correlated classes.
        use_prior: Whether neighbours give a prior in a label-correlated stream.
    """

    passes = option("CLESP_PLUS.PASSES", 1.25, low=1, high=3)
    flip = MIRROR
    encoder: Any = ENCODER
    use_mixture = option("CLESP_PLUS.MIXTURE", True)
    teacher = option("CLESP_PLUS.TEACHER", "paper", choices=("paper", "self"))
    loss = option("CLESP_PLUS.LOSS", "symmetric", choices=tuple(losses.TO_TARGET))
    filtered_views = option("CLESP_PLUS.VIEWS", True)
    despeckle = option("CLESP_PLUS.DESPECKLE", True)
    sharpness = option("CLESP_PLUS.SHARPNESS", views.SHARPNESS, low=0)
    augment = option("CLESP_PLUS.AUGMENT", True)
    pull = option("CLESP_PLUS.PULL", 0.01, low=0, high=1)
    watch_skew = option("CLESP_PLUS.WATCH_SKEW", True)
    use_prior = option("CLESP_PLUS.PRIOR", True)
    depends_on_batch = segments = True

    def __init__(self, members: Iterable[nn.Module], optim: Optim = Optim(lr=2e-3), **options: Any) -> None:
        super().__init__(members, **options)
        self.members.requires_grad_(False)
        trained = [parameter for member in self.members for parameter in norm_parameters_if_any(member)]
        self.optimizer: Any = optim(trained) if trained else None
        filtered = [RESTORED, DESPECKLED] if self.despeckle else [RESTORED]
        recipe = Recipe(self.passes / 6, losses.TO_TARGET[self.loss], self.augment, self.flip, self.pull)
        self.conditions = Conditions()
        self.candidates = Candidates(self.networks(), filtered if self.filtered_views else [])
        self.selection = Selection(self.sharpness)
        self.class_order = ClassOrder()
        self.learning = Learning(self.trained, recipe)
        self.mixture = Mixture()
        self._with_heads: list[Member] = []  # the members whose features the mixture takes
        self.encode = (
            None if self.encoder in ("", None) else Encoder(self.encoder).to(Member.of(self.members[0]).mean.device)
        )
        self.encoder = self.encode.name if self.encode else ""
        if self.encode and not self.use_mixture:
            raise UserError("An encoder acts through the mixture, and CLESP_PLUS.MIXTURE is off.")

    @property
    def trained(self) -> list[Tensor]:
        """Members without norm parameters learn nothing, and still get the views and the mixture."""
        return self.optimizer.trained if self.optimizer else []

    def prepare(self, images: Tensor) -> None:
        if self.encode and not self.task.has_even_classes:
            raise UserError(f"An encoder gives features of whole images, and this is {self.task.model_noun}.")
        if self.encode:
            self.encode.require_works(images)
        elif self.use_mixture and self.task.has_even_classes:
            self._with_heads = [member for member in map(Member.of, self.members) if member.has_features(images)]

    def adapt(self, images: Tensor) -> Tensor:
        logits, conditions = self._answer(images)
        if (
            self.task.has_even_classes
            and self.class_order.is_even
            and self.trained
            and self.optimizer.param_groups[0]["lr"]
        ):
            self._learn(images, logits, conditions)
        adapted = [self.answering(number) != [SOURCE] for number in conditions]
        self.log(conditions=len(set(conditions)), answered_by_adapted=sum(adapted) / len(adapted))
        return logits

    @one_at_a_time
    def predict(self, images: Tensor) -> Tensor:
        with tables_left_as_they_are(self.modules()):
            return self._answer(images).logits

    # Answering

    @torch.no_grad()
    def _answer(self, images: Tensor) -> Answer:
        conditions = self.conditions.route(images)
        for gone in self.selection.choices.rows.keys() - self.conditions.known.rows.keys():
            self.selection.forget(gone)
            self.candidates.forget(gone)
            self.mixture.forget(gone)
        groups = [self._run_group(images, conditions, number) for number in dict.fromkeys(conditions)]
        prior = self._judge(groups)
        answers = [self._corrected(group, self._weigh(group), images) for group in groups]
        order = torch.cat([group.places for group in groups]).argsort()
        logits = _rows(torch.cat(answers)[order])
        if prior is not None and self.use_prior:
            logits = logits + torch.from_numpy(prior).to(logits)
        return Answer(logits, conditions)

    @property
    def blend(self) -> Blend:
        learned = self.learning.progress if self.class_order.is_even else 0.0
        return Blend(learned, self.task.has_even_classes, self.class_order.is_correlated)

    def _run(self, condition: int, candidate: str, images: Tensor) -> Output:
        mirrors = self.flip and self.filtered_views and candidate == DESPECKLED
        weights = self.learning.undone(self.trained) if candidate == SOURCE else nullcontext()
        with weights, self.candidates.answering(condition, candidate, self.blend, images) as view:
            logits, features = self._members_on(view.flip(3) if mirrors else view)
        logits = self.task.mirrored_back(logits, images) if mirrors else logits
        return Output(logits.unflatten(1, (len(images), -1)).transpose(0, 1), features)

    def _members_on(self, view: Tensor) -> tuple[Tensor, Tensor]:
        """Their logits, and from the same pass their features side by side, each member's of length 1."""
        logits, features = [], [view.new_zeros(len(view), 0).float()]
        for member in self.members:
            if member in self._with_heads:
                own, output = member.features_and_logits(view)
                features.append(F.normalize(own.flatten(1).float()))
            else:
                output = self.logits_of(member, view)
            logits.append(output)
        return stacked(logits), torch.cat(features, dim=1)

    def _run_group(self, batch: Tensor, conditions: list[int], condition: int) -> Group:
        """The best candidates answer every image, the next the least sure, and all of them the probes."""
        places = torch.tensor([place for place, each in enumerate(conditions) if each == condition]).to(batch.device)
        images, ranked = batch[places], list(self.selection.choice(condition).scores)
        probes = len(images) if self.class_order.is_correlated else self.selection.probes(condition, len(images))
        whole = int(self.passes)
        scored = {name: len(images) if name in ranked[:whole] else probes for name in ranked}
        outputs = {name: self._run(condition, name, images) for name in ranked[:whole]}
        unsure = int((self.passes - whole) * (len(images) - probes)) * (ranked[whole] in self.answering(condition))
        if unsure:
            sureness = outputs[ranked[0]].logits.softmax(3).mean(1).amax(2).mean(1)
            order = torch.cat([torch.arange(probes, device=batch.device), probes + sureness[probes:].argsort()])
            places, images = places[order], images[order]
            outputs = {name: Output(logits[order], features[order]) for name, (logits, features) in outputs.items()}
        for name in ranked[whole:]:
            if count := probes + unsure * (name == ranked[whole]):
                outputs[name] = self._run(condition, name, images[:count])
        return Group(condition, places, outputs, scored)

    def _judge(self, groups: list[Group]) -> np.ndarray | None:
        """Score the candidates, and watch the classes. Returns the log prior, if the stream is label-correlated."""
        watches = self.watch_skew and self.task.has_even_classes
        wanted: dict[tuple, Tensor] = {}
        for condition, places, outputs, scored in groups:
            wanted[condition, "places"] = places.float()
            for name, (logits, _) in outputs.items():
                if scored[name]:
                    wanted[condition, name, "votes"] = summarise(_rows(logits[: scored[name]]), self.task.questions)
                if watches and len(logits) == len(places):
                    wanted[condition, name, "probs"] = logits.softmax(3).mean(1)[:, 0]
        fetched = _fetched(wanted)
        for condition, places, _, scored in groups:
            for name in filter(scored.get, scored):
                self.selection.add(condition, name, scored[name], fetched[condition, name, "votes"])
            self.selection.decide(condition, len(places), self.head_start)
        return self._watch_classes([group.condition for group in groups], fetched) if watches else None

    def _watch_classes(self, conditions: list[int], fetched: dict[tuple, np.ndarray]) -> np.ndarray | None:
        """By the answers of the best candidate that has answered all of a condition's images."""
        probs, answered_by = [], []
        for condition in conditions:
            best = next(
                name for name in self.selection.choice(condition).scores if (condition, name, "probs") in fetched
            )
            probs.append(fetched[condition, best, "probs"])
            answered_by += [len(CANDIDATES) * condition + CANDIDATES.index(best)] * len(probs[-1])
        order = np.concatenate([fetched[condition, "places"] for condition in conditions]).argsort()
        return self.class_order.log_prior(np.concatenate(probs)[order], np.array(answered_by)[order].tolist())

    @property
    def head_start(self) -> str:
        if not self.task.has_even_classes:
            return "labels" if self.task.questions > 1 else "pixels"
        return "classes" if self.watch_skew and not self.class_order.is_correlated else "none"

    def _weights(self, condition: int) -> dict[str, float]:
        """Among a run's few classes the scores say little, so no candidate is ruled out."""
        return self.selection.weights(condition, rules_out=not self.class_order.is_correlated)

    def _weigh(self, group: Group) -> Output:
        weights = self._weights(group.condition)
        if len(group.outputs) == 1:
            (output,) = group.outputs.values()
        else:
            parts = (dict(zip(group.outputs, each, strict=True)) for each in zip(*group.outputs.values(), strict=True))
            output = Output(*(weighted_mean(part, weights) for part in parts))
        if self.task.has_even_classes or len(self.members) == 1 or list(weights) == [SOURCE]:
            return output
        # Segmenters do not learn, so one that has failed would go on spoiling the mean.
        by_member = output.logits.new_tensor(self.selection.member_weights(group.condition))
        return output._replace(logits=output.logits * by_member.view(-1, 1, 1))

    def _corrected(self, group: Group, output: Output, batch: Tensor) -> Tensor:
        """Every member's logits get the same correction. Within a run of one class there is nothing to fit."""
        if not self.use_mixture or not self.task.has_even_classes or self.class_order.is_correlated:
            return output.logits
        features = self.encode(batch[group.places]) if self.encode else output.features
        strength = Strength.of(self.selection.evidence(group.condition), has_encoder=self.encode is not None)
        return self.mixture.correct(group.condition, features, output.logits[:, :, 0], strength)[:, :, None]

    # Learning

    def teacher_probs(self, logits: Tensor) -> Tensor:
        """The targets, from the members' answers: one set for all, or one per member if each teaches itself."""
        teachers = logits if self.teacher == "self" else losses.of_member(logits, losses.elect(logits).teacher)[None]
        return teachers.softmax(2)

    def _learn(self, images: Tensor, logits: Tensor, conditions: list[int]) -> None:
        for condition in dict.fromkeys(conditions):
            if self.answering(condition)[0] != SOURCE or not self.sharpness:
                places = [place for place, each in enumerate(conditions) if each == condition]
                self.learning.collect(Lesson(condition, images[places], logits[:, places]))
        if not (lessons := self.learning.take_lessons(images)):
            return
        self.optimizer.zero_grad()
        waited, learned_from, parts = sum(len(lesson.images) for lesson in lessons), 0, []
        for lesson in lessons:
            chosen, weights = self.learning.choose(lesson.logits.mean(0))
            given = lesson.images[chosen]
            targets = self.teacher_probs(lesson.logits)[:, chosen].clamp_min(1e-8).log()
            for member, target in zip(self.members, targets.expand(len(self.members), -1, -1), strict=True):
                parts.append(self.learning.accumulate(self.optimizer, member, given, target, weights / waited))
            learned_from += len(chosen)
        self.learning.step(self.optimizer, loss := torch.stack(parts).sum() / len(self.members), learned_from)
        self.log(loss=loss)

    # What it says of itself

    def answering(self, condition: int) -> list[str]:
        """The candidates that answer in a condition, from the best."""
        return list(self._weights(condition))

    @property
    def scores(self) -> dict[str, float]:
        """Of each candidate, in the commonest condition."""
        return self.selection.choice(next(iter(self.conditions.shares()), 0)).scores

    def describe_conditions(self) -> list[dict[str, Any]]:
        shares = self.conditions.shares().items()
        return [{"condition": n, "share": 100 * share, "answered_by": self.answering(n)} for n, share in shares]

    def conditions_of(self, images: Tensor) -> list[int]:
        return self.conditions.of(images)

    def verdict(self) -> str:
        """Never "hurts": where adapting seems to, the source answers, and that is no worse than not adapting."""
        adapted = 0.0
        for condition, share in self.conditions.shares().items():
            weights = self._weights(condition)
            adapted += share * (weights.get(SOURCE, 0.0) < sum(weights.values()) / 5)
        return "helps" if adapted > 0.25 else "unsure"

    def export(self, images: Tensor) -> list[nn.Module]:
        return exporting.export(self, images, with_view=True)

    def export_without_view(self, images: Tensor) -> list[nn.Module]:
        return exporting.export(self, images, with_view=False)
