"""ReservoirTTA: one EATA for each cluster of styles (Vray et al., 2025, arXiv:2505.14511)."""

import random
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tta_plugins.core.averaging import overwrite, replaced_by
from tta_plugins.core.kept import Table
from tta_plugins.core.losses import entropy
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim, without_autocast
from tta_plugins.declarations import option, register
from tta_plugins.errors import UserError
from tta_plugins.methods.eata import EATA
from tta_plugins.models.styles import PUBLISHED, Styles, style_of

_SOURCE_BATCHES = 1000
_CENTROID_OPTIM = Optim("AdamW", 1e-4, weight_decay=0.01)


class Cluster(NamedTuple):
    """All that its EATA has learned."""

    images: int
    weights: list[Tensor]
    moments: dict[int, Any]  # the optimizer's
    mean_probs: dict[str, Tensor]


class Stored(NamedTuple):
    """A sample of the batches' styles."""

    batches: int
    styles: Tensor


def _information(logits: Tensor) -> Tensor:
    """High if each row is sure, and the rows differ."""
    mix = logits.softmax(1).mean(0)
    return -(mix * (mix + 1e-8).log()).sum() - entropy(logits).mean()


@register("reservoir", "ReservoirTTA")
class Reservoir(EATA):
    """Answers with the clusters' weights blended by their nearness to the batch's style, and trains the nearest.

    Args:
        model: It is adapted in place.
        optim: The optimizer. By default, Adam at 1e-3.
        source: Clean batches, for EATA and for how far styles vary within one domain.
        most_clusters: Once there are so many, no new one is founded.
        stored_styles: How many styles the centroids are fitted to, once there are that many clusters.
        quantile: Of the distances between source batches. A batch that is further from all centroids founds a cluster.
        style_weights: Of VGG-19: "IMAGENET1K_V1", which are downloaded; a file of those; or "random".
        entropy_margin: An image counts as reliable if its entropy is under this multiple of ln(classes).
        similarity_margin: An image is redundant if its prediction has at least this cosine with the running mean.
        fisher_alpha: The weight of the penalty. With 0 it is ETA, which needs no `source`.
    """

    most_clusters = option("RESERVOIR.MAX_NUM_MODELS", 16, low=1, high=256)
    stored_styles = option("RESERVOIR.SIZE_OF_BUFFER", 1024, low=256)
    quantile = option("RESERVOIR.QUANTILE_THR", 0.999, low=0, high=1)
    style_weights = option("RESERVOIR.STYLE_WEIGHTS", PUBLISHED)
    fisher_alpha = 2000.0
    segments = predicts_first = False

    def __init__(
        self, model: nn.Module, optim: Optim = DATA_SETS_OPTIM, source: Iterable[Tensor] = (), **options: Any
    ) -> None:
        source = list(source)
        super().__init__(model, optim, source, **options)
        self.styles = Styles(self.style_weights).to(self.model.mean.device)
        self._measure_source(source)
        self.shifts = nn.Parameter(self.centre.new_zeros(self.most_clusters, len(self.centre)))  # of the centroids
        self.centroid_optimizer = _CENTROID_OPTIM([self.shifts])
        self.clusters, self.stored = Table(Cluster, least_saved=0), Table(Stored)
        self._save_as(0, images=0)

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        return True

    def _measure_source(self, source: list[Tensor]) -> None:
        if not source:
            raise UserError("ReservoirTTA needs clean images, to measure how far styles vary within one domain.")
        moments, self.batch_size = torch.cat(list(map(self.styles, source))), len(source[0])
        generator = torch.Generator().manual_seed(0)
        draws = (torch.randperm(len(moments), generator=generator)[: self.batch_size] for _ in range(_SOURCE_BATCHES))
        styles = torch.stack([style_of(moments[places.to(moments.device)]) for places in draws])
        self.centre = nn.Buffer(styles.mean(0))
        self.threshold = torch.pdist(styles.cpu()).quantile(self.quantile).item()

    def _save_as(self, number: int, images: int) -> None:
        weights = [weight.detach().clone() for weight in self.optimizer.trained]
        state = deepcopy((self.optimizer.state_dict()["state"], dict(self.mean_probs.state_dict())))
        self.clusters.rows[number] = Cluster(images, weights, *state)

    def _weights_of(self, cluster: Cluster) -> list[Tensor]:
        return [weight.to(self.centre.device) for weight in cluster.weights]

    def _scores(self, styles: Tensor) -> Tensor:
        """(styles, clusters)"""
        with without_autocast(styles):
            return -torch.cdist(styles - self.centre, self.shifts[: len(self.clusters.rows)])

    @torch.no_grad()
    def _found_cluster(self, images: Tensor, style: Tensor) -> None:
        """It starts from the cluster that answers the batch best."""
        informations = []
        for cluster in (clusters := list(self.clusters.rows.values())):
            with replaced_by(self.optimizer.trained, self._weights_of(cluster)):
                informations.append(_information(super().predict(images)))
        best = clusters[int(torch.stack(informations).argmax())]
        self.shifts[len(clusters)] = style - self.centre
        self.clusters.rows[len(clusters)] = best._replace(images=0, mean_probs={"started": torch.tensor(False)})
        self.centroid_optimizer.state.clear()

    def _route(self, images: Tensor) -> Tensor:
        """Returns the batch's score for each cluster. The centroids then take a step, and its style may be stored."""
        style = style_of(self.styles(images))
        has_room = len(self.clusters.rows) < self.most_clusters and len(images) >= self.batch_size
        if has_room and -self._scores(style[None]).max() > self.threshold:
            self._found_cluster(images, style)
        batches, stored = self.stored.rows.get("styles", Stored(0, style[None][:0]))
        scores = self._scores(styles := torch.cat([stored.to(style), style[None]]))
        self.centroid_optimizer.minimise(-_information(scores))
        room = self.stored_styles // self.most_clusters * len(self.clusters.rows)
        if len(stored) >= room:  # reservoir sampling, which starts to count anew now and then
            styles, place = styles[:-1].clone(), random.randrange(batches)
            styles[place : place + 1] = style
            batches = room if batches > 10 * room else batches
        self.stored.rows["styles"] = Stored(batches + 1, styles)
        return scores[-1].detach()

    def _blended(self, scores: Tensor) -> AbstractContextManager:
        by_tensor = zip(*map(self._weights_of, self.clusters.rows.values()), strict=True)
        blend = [(torch.stack(each, dim=-1) * scores.softmax(0)).sum(-1) for each in by_tensor]
        return replaced_by(self.optimizer.trained, blend)

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        with self._blended(self._scores(style_of(self.styles(images))[None])[0]):
            return super().predict(images)

    def adapt(self, images: Tensor) -> Tensor:
        scores = self._route(images)
        with torch.no_grad(), self._blended(scores):
            logits = super().predict(images)
        cluster = self.clusters.rows[number := int(scores.argmax())]
        overwrite(self.optimizer.trained, self._weights_of(cluster))
        self.optimizer.load_state_dict({"state": deepcopy(cluster.moments)})
        self.mean_probs.load_state_dict(cluster.mean_probs, strict=False)
        super().adapt(images)
        self._save_as(number, cluster.images + len(images))
        self.log(clusters=len(self.clusters.rows))
        return logits
