"""FOA: a ViT's prompts found by CMA-ES, with forward passes only (Niu et al., 2024, arXiv:2404.01650)."""

import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.errors import UserError
from tta_plugins.methods.parts.averaging import RunningMean
from tta_plugins.methods.parts.cma import CMA
from tta_plugins.methods.parts.features import FeatureMethod, same_draws
from tta_plugins.methods.parts.losses import entropy
from tta_plugins.methods.parts.norm_layers import use_statistics
from tta_plugins.models.anatomy import vit_blocks
from tta_plugins.options import Option


class FOA(FeatureMethod):
    """Predicts a batch with the best of the prompts that it tries on it."""

    options = {
        "prompts": Option("FOA.NUM_PROMPTS", low=1, high=16),
        "population": Option("FOA.POPULATION", low=4),
        "discrepancy_weight": Option("FOA.LAMBDA", low=0),
    }
    depends_on_batch = False
    best: Tensor
    source_mean: Tensor
    source_std: Tensor

    def __init__(
        self,
        model: nn.Module,
        source: Iterable[Tensor] = (),
        prompts: int = 3,
        population: int = 27,
        discrepancy_weight: float = 0.4,
    ) -> None:
        super().__init__(model)
        use_statistics(model, None)  # an earlier method may have switched them
        self.blocks = vit_blocks(self.model)
        if not self.blocks:
            raise UserError("FOA needs a ViT with a class token, such as timm:vit_base_patch16_224, in MODEL.MEMBERS.")
        (width,), device = self.blocks[0][1].normalized_shape, self.model.mean.device
        with same_draws():
            bound = math.sqrt(6 / (3 * 16**2 + width))  # as VPT starts its prompts, for patches of 16 pixels
            self.register_buffer("best", torch.empty(prompts, width).uniform_(-bound, bound).to(device))
        with torch.no_grad():
            tokens = [self._class_tokens(images, self.best[:0]) for images in source]
        if sum(map(len, tokens)) < 2:
            raise UserError("FOA needs clean images, for the statistics of their features.")
        self.register_buffer("source_mean", torch.cat(tokens).mean(0))
        self.register_buffer("source_std", torch.cat(tokens).std(0))
        self.search, self.stream_mean = CMA(prompts * width, population).to(device), RunningMean()
        self.discrepancy_weight = discrepancy_weight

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
    def exported_networks(self, images: Tensor) -> list[nn.Module]:
        warnings.warn("An ordinary ViT cannot hold FOA's prompts: the copy has its shift alone.", stacklevel=1)
        features = torch.cat([self.embed(chunk)[0] for chunk in images.split(64)])
        return [self.shifted_copy(self.source_mean[-self.width :] - features.mean(0), images)]
