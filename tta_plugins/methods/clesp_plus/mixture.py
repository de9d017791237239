"""The mixture: a Gaussian for each class in feature space, which is fitted to the answers and then corrects them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from tta_plugins.core.kept import Table
from tta_plugins.core.optim import without_autocast
from tta_plugins.methods.clesp_plus.constants import COMPONENTS, LEAST_BATCH, MIXTURE_WEIGHT, UNEVEN, WINDOW
from tta_plugins.methods.clesp_plus.selection import Evidence

_ROUNDS = 3  # of expectation and maximisation
_SHRINKAGE = 0.3  # of the covariance, towards its mean variance
_SOUND_SCORE, _FAILING_SCORE = 0.65, 0.5  # of the source
_SCORES_WITH_ENCODER = 0.7, 0.6
_LEAST_WITH_ENCODER = 0.4  # of the mixture's full strength


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(1.0, max(0.0, (value - zero_at) / (one_at - zero_at)))


def _evenness(concentration: float) -> float:
    return _ramp(concentration, 1.5 * UNEVEN, 0.5 * UNEVEN)


class Strength(NamedTuple):
    """How far the two corrections go. With 0 they are off, and 1 is the usual."""

    centring: float
    mixture: float

    @classmethod
    def of(cls, evidence: Evidence, has_encoder: bool) -> "Strength":
        """Both even the answers out, so they act where the source fails, and the mixture also among even classes."""
        classes, concentration = evidence.classes, evidence.concentration
        enough_classes = _ramp(classes, 2, 6)  # among two, a biased model and an uneven stream look the same
        spread = 1 / (1 + (classes - 1) * concentration)  # answers that keep to a few of many classes are believed
        failing = _ramp(evidence.source_score, _SOUND_SCORE, _FAILING_SCORE) * (1 - evidence.source_weight)
        if has_encoder:  # its features undo most of a centring that was wrong, so the source is doubted sooner
            failing = _ramp(evidence.source_score, *_SCORES_WITH_ENCODER) * _ramp(evidence.source_weight, 1, 2 / 3)
        in_doubt = _ramp(evidence.score, _SOUND_SCORE + 0.2, _SOUND_SCORE)  # or else a view has mended it already
        centring = failing * max(in_doubt, _evenness(concentration)) * enough_classes * _ramp(spread, 0, 0.25)
        even = _evenness(max(concentration, evidence.source_concentration))
        mixture = max(even, _LEAST_WITH_ENCODER) if has_encoder else even * enough_classes
        return cls(centring, max(centring / MIXTURE_WEIGHT, mixture))  # where the source fails, the two count alike


class Seen(NamedTuple):
    """The latest images of one condition."""

    images: int  # since the last fit
    features: Tensor
    logits: Tensor  # the ensemble's, before any correction


class Fit(NamedTuple):
    """It adds `bias` + unit(features - `centre`) x `weight` to the logits, and divides them by `temperature`."""

    images: int
    bias: Tensor
    centre: Tensor | None = None  # these only where a mixture was fitted
    weight: Tensor | None = None
    temperature: Tensor | None = None


def principal_axes(points: Tensor, count: int) -> Tensor:
    """By subspace iteration, which takes time in proportion to the points and their width."""
    axes = points[:: len(points) // count][:count].T
    for _ in range(4):
        axes = torch.linalg.qr(points.T @ (points @ axes)).Q
    return axes


def discriminant(points: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of the classes' log densities, for Gaussians that share one covariance."""
    counts = probs.sum(0) + 1e-6
    means = probs.T @ points / counts[:, None]
    covariance = (points.T @ points - (means.T * counts) @ means) / len(points)
    sphere = (covariance.diagonal().mean() + 1e-8) * torch.eye(len(covariance), device=points.device)
    weight = torch.linalg.solve_ex(covariance.lerp(sphere, _SHRINKAGE), means.T).result
    return weight, -(means.T * weight).sum(0) / 2


def _margin(logits: Tensor) -> Tensor:
    """The mean lead of the highest logit over the next."""
    return -logits.topk(2).values.diff().mean() + 1e-6


def fit(features: Tensor, logits: Tensor, strength: Strength) -> Fit:
    images, classes = logits.shape
    centring = -strength.centring * (logits.mean(0) - logits.mean())
    share = strength.mixture * _ramp(images / classes, 1, 5)  # with one image to a class there is nothing to fit
    if not share or not features.shape[1]:
        return Fit(images, centring)
    centre = features.mean(0)
    units = F.normalize(features - centre)
    axes = principal_axes(units, min(COMPONENTS, images // 8, units.shape[1]))
    points, joint = units @ axes, logits + centring
    for _ in range(_ROUNDS):
        probs = joint.softmax(1)
        weight, bias = (share * MIXTURE_WEIGHT * each for each in discriminant(points, probs))
        bias = centring + bias + min(share, 1) * (probs.mean(0) + 1e-6).log()
        joint = logits + points @ weight + bias
    # Two opinions of one image are not independent, so their product would be far too sure.
    return Fit(images, bias, centre, axes @ weight, (_margin(joint) / _margin(logits)).clamp_min(1))


class Mixture(nn.Module):
    """One for each condition, on its last 1,024 images. Nothing of it is saved by default."""

    def __init__(self) -> None:
        super().__init__()
        self.seen, self.fits = Table(Seen), Table(Fit)  # by condition

    def _note(self, condition: int, features: Tensor, logits: Tensor, strength: Strength) -> None:
        """It fits anew after every few images."""
        most = max(2 * WINDOW, len(logits))
        seen = Seen(len(logits), features if logits.shape[1] < 2 * WINDOW else features[:, :0], logits)
        if condition in self.seen.rows and self.seen.rows[condition].features.shape[1] != seen.features.shape[1]:
            self.forget(condition)  # it came with a state that was saved beside another encoder
        if earlier := self.seen.rows.get(condition):
            joined = (torch.cat([old.to(new), new])[-most:] for old, new in zip(earlier[1:], seen[1:], strict=True))
            seen = Seen(earlier.images + seen.images, *joined)
        if seen.images >= LEAST_BATCH:
            self.fits.rows[condition], seen = fit(seen.features, seen.logits, strength), seen._replace(images=0)
        self.seen.rows[condition] = seen

    def correct(self, condition: int, features: Tensor, logits: Tensor, strength: Strength) -> Tensor:
        """Take note of some images, and correct their (images, members, classes) logits, each member's alike."""
        with without_autocast(logits):
            self._note(condition, features, logits.mean(1), strength)
            if condition not in self.fits.rows or not any(strength):
                return logits
            _, bias, centre, weight, temperature = tree_map_only(
                Tensor, lambda x: x.to(logits), self.fits.rows[condition]
            )
            if centre is None:
                return logits + bias
            joint = (logits + (F.normalize(features - centre) @ weight + bias)[:, None]) / temperature
            # Each image keeps its energy, by which unknown classes are told.
            return joint.log_softmax(2) + logits.logsumexp(2, keepdim=True)

    def forget(self, condition: int) -> None:
        self.seen.rows.pop(condition, None)
        self.fits.rows.pop(condition, None)
