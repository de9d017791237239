"""FOA: a ViT's prompts found by CMA-ES, with forward passes only (Niu et al., 2024, arXiv:2404.01650)."""

import math
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.core.averaging import RunningMean
from tta_plugins.core.features import FeatureMethod, same_draws
from tta_plugins.core.losses import entropy
from tta_plugins.core.optim import without_autocast
from tta_plugins.declarations import option, register
from tta_plugins.errors import UserError
from tta_plugins.models.anatomy import vit_blocks


class CMA(nn.Module):
    """Minimises. It starts at zero, with unit variance."""

    def __init__(self, size: int, population: int) -> None:
        super().__init__()
        weights = math.log((population + 1) / 2) - torch.arange(1, population // 2 + 1).log()
        self.weights = nn.Buffer(weights / weights.sum(), persistent=False)
        self.mean, self.step_path, self.covariance_path = (nn.Buffer(torch.zeros(size)) for _ in range(3))
        self.step_size = nn.Buffer(torch.tensor(1.0))
        self.covariance = nn.Buffer(torch.eye(size))
        self.generations = nn.Buffer(torch.tensor(0))
        self.size, self.population = size, population
        self.mass = mass = 1 / self.weights.square().sum().item()
        self.step_rate = (mass + 2) / (size + mass + 5)
        self.damping = 1 + 2 * max(0, math.sqrt((mass - 1) / (size + 1)) - 1) + self.step_rate
        self.path_rate = (4 + mass / size) / (size + 4 + 2 * mass / size)
        self.rank_one_rate = 2 / ((size + 1.3) ** 2 + mass)
        self.rank_mu_rate = min(1 - self.rank_one_rate, 2 * (0.25 + mass + 1 / mass - 2) / ((size + 2) ** 2 + mass))

    def ask(self) -> Tensor:
        """(population, size)"""
        with without_autocast(self.mean):
            noise = torch.randn(self.population, self.size, device=self.mean.device)
            return self.mean + self.step_size * noise @ torch.linalg.cholesky(self.covariance).T

    def tell(self, solutions: Tensor, losses: Tensor) -> None:
        """There may be solutions that `ask` did not give."""
        with without_autocast(self.mean):
            self._update((solutions[losses.argsort()[: len(self.weights)]] - self.mean) / self.step_size)

    def _update(self, steps: Tensor) -> None:
        size, root = self.size, torch.linalg.cholesky(self.covariance)
        whitened = torch.linalg.solve_triangular(root, steps.T, upper=False).T
        # A solution from elsewhere may lie far out (Hansen, arXiv:1110.4181). Hardly any sample does.
        shortening = ((math.sqrt(size) + 2 * size / (size + 2)) / whitened.norm(dim=1, keepdim=True)).clamp(max=1)
        steps, whitened = steps * shortening, whitened * shortening
        self.mean.add_(self.step_size * (self.weights @ steps))
        self.generations.add_(1)

        def follow(path: Tensor, rate: float, step: Tensor) -> None:
            path.mul_(1 - rate).add_(step, alpha=math.sqrt(rate * (2 - rate) * self.mass))

        follow(self.step_path, self.step_rate, self.weights @ whitened)
        length = self.step_path.norm() / (math.sqrt(size) * (1 - 1 / (4 * size) + 1 / (21 * size**2)))
        steady = (length / (1 - (1 - self.step_rate) ** (2 * self.generations)).sqrt() < 1.4 + 2 / (size + 1)).float()
        follow(self.covariance_path, self.path_rate, steady * (self.weights @ steps))
        lost = (1 - steady) * self.path_rate * (2 - self.path_rate)
        self.covariance.mul_(1 - self.rank_one_rate * (1 - lost) - self.rank_mu_rate)
        self.covariance.addr_(self.covariance_path, self.covariance_path, alpha=self.rank_one_rate)
        self.covariance.addmm_(steps.T * self.weights, steps, alpha=self.rank_mu_rate)
        self.step_size.mul_((self.step_rate / self.damping * (length - 1)).exp())


@register("foa", "FOA", revision=2)
class FOA(FeatureMethod):
    """Searches prompts for a ViT with forward passes only, and answers with the best one (Niu et al., 2024).

    Args:
        model: A ViT with a class token.
        source: Clean batches, for the statistics of their features.
        prompts: The number of tokens that it adds.
        population: The candidates that it tries on each batch.
        discrepancy_weight: Of the distance from the clean statistics, beside the entropy.
    """

    prompts = option("FOA.NUM_PROMPTS", 3, low=1, high=16)
    population = option("FOA.POPULATION", 27, low=4)
    discrepancy_weight = option("FOA.LAMBDA", 0.4, low=0)
    depends_on_batch = False
    predicts_first = False

    def __init__(self, model: nn.Module, source: Iterable[Tensor] = (), **options: Any) -> None:
        super().__init__(model, **options)
        self.blocks = vit_blocks(self.model)
        if not self.blocks:
            raise UserError("FOA needs a ViT with a class token, such as timm:vit_base_patch16_224, in MODEL.MEMBERS.")
        (width,), device = self.blocks[0][1].normalized_shape, self.model.mean.device
        with same_draws():
            bound = math.sqrt(6 / (3 * 16**2 + width))  # as VPT starts its prompts, for patches of 16 pixels
            self.best = nn.Buffer(torch.empty(self.prompts, width).uniform_(-bound, bound).to(device))
        with torch.no_grad():
            tokens = [self._class_tokens(images, self.best[:0]) for images in source]
        if sum(map(len, tokens)) < 2:
            raise UserError("FOA needs clean images, for the statistics of their features.")
        self.source_mean = nn.Buffer(torch.cat(tokens).mean(0))
        self.source_std = nn.Buffer(torch.cat(tokens).std(0))
        self.search, self.stream_mean = CMA(self.prompts * width, self.population).to(device), RunningMean()

    @classmethod
    def needs_source(cls, arguments: Mapping[str, Any]) -> bool:
        return True

    def _class_tokens(self, images: Tensor, prompts: Tensor) -> Tensor:
        """After each block and the norm that follows it, side by side. The last is what the head is given."""

        def insert(block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            tokens, added = inputs[0], prompts.to(inputs[0]).expand(len(inputs[0]), -1, -1)
            return torch.cat([tokens[:, :1], added, tokens[:, 1:]], dim=1), *inputs[1:]

        found: list[Tensor] = []
        self.model.head_layer(images)  # finding it takes a pass, which the hooks must not see
        with ExitStack() as hooks:
            hooks.enter_context(self.blocks[0][0].register_forward_pre_hook(insert))
            for _, norm in self.blocks[1:]:
                hooks.enter_context(norm.register_forward_hook(lambda *call: found.append(call[2][:, 0].clone())))
            features, _ = self.embed(images)
        return torch.cat([*found, features], dim=1).float()

    def _fitness(self, tokens: Tensor) -> Tensor:
        discrepancy = (tokens.mean(0) - self.source_mean).square().sum()
        if len(tokens) > 1:
            discrepancy += (tokens.std(0) - self.source_std).square().sum()
        uncertainty = entropy(self.head(tokens[:, -self.width :])).sum()
        return uncertainty + self.discrepancy_weight * discrepancy * len(tokens) / 64

    def _shifted_logits(self, tokens: Tensor) -> Tensor:
        wanted = self.source_mean[-self.width :]
        return self.head(tokens[:, -self.width :] + wanted - self.stream_mean.value(wanted))

    def predict(self, images: Tensor) -> Tensor:
        return self._shifted_logits(self._class_tokens(images, self.best))

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        solutions = torch.cat([self.search.ask(), self.best.reshape(1, -1)])
        tried = torch.stack([self._class_tokens(images, solution.view_as(self.best)) for solution in solutions])
        losses = torch.stack([self._fitness(tokens) for tokens in tried])
        logits = self._shifted_logits(tried[losses.argmin()])
        self.best.copy_(solutions[losses.argmin()].view_as(self.best))
        self.search.tell(solutions, losses)
        self.stream_mean.update(tried[..., -self.width :].mean((0, 1)), rate=0.1)
        return logits

    @torch.no_grad()
    def export(self, images: Tensor) -> list[nn.Module]:
        """An ordinary ViT cannot hold the prompts, so the copy has the shift alone."""
        features = torch.cat([self.embed(chunk)[0] for chunk in images.split(64)])
        return [self.shifted_copy(self.source_mean[-self.width :] - features.mean(0), images)]
