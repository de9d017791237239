"""TPT: tuning the prompt on one image's most confident crops (Shu et al., 2022, arXiv:2209.07511)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.core.features import CropMethod, by_confidence
from tta_plugins.core.losses import entropy
from tta_plugins.core.optim import Optim, without_autocast
from tta_plugins.declarations import option, register
from tta_plugins.errors import UserError
from tta_plugins.models.zero_shot import ONE, TextTower, require_zero_shot


def _place_of(context: str, tower: TextTower) -> slice:
    """Among a prompt's tokens: after any start mark, up to where the class's name begins."""
    empty, alone, followed = tower.tokens(["", context, f"{context} dog"])
    return slice(int((empty != alone).int().argmax()), int((alone != followed).int().argmax()))


@register("tpt", "TPT", revision=2)
class TPT(CropMethod):
    """Tunes the prompt on one image's most confident crops, anew for every image (Shu et al., 2022).

    Args:
        model: A zero-shot member.
        optim: The optimizer. By default, AdamW at 5e-3.
        views: Of each image: the plain one, and random crops.
        selection: The fraction of the views that count, from the most confident.
        words: Before the class's name. Their embeddings are what is learned.
        steps: On each image.
    """

    words = option("TPT.CTX_INIT", "a_photo_of_a")
    steps = option("OPTIM.STEPS", 1, low=1)

    def __init__(
        self, model: nn.Module, optim: Optim = Optim("AdamW", 5e-3, weight_decay=0.01), **options: Any
    ) -> None:
        classifier, words = require_zero_shot(model), self.words.replace("_", " ")
        super().__init__(model, **options)
        self.scale = classifier.scale
        self.text_tower = classifier.load_text_tower().requires_grad_(False)
        self.place = _place_of(words, self.text_tower)
        if self.place.start >= self.place.stop:
            raise UserError(f"TPT.CTX_INIT must be a few words that the tokenizer knows, not '{words}'.")
        tokens = self.text_tower.tokens([f"{words} {name}." for name in classifier.names])
        self.tokens = nn.Buffer(tokens, persistent=False)
        self.start = nn.Buffer(self.text_tower.token_embedding()(tokens[0, self.place]), persistent=False)
        self.context = nn.Parameter(self.start.clone())
        self.to(self.model.mean.device)
        self.optimizer = optim([self.context])

    @classmethod
    def check_config(cls, keys: Mapping[str, Any]) -> None:
        if keys["CLIP.PROMPT_MODE"] != "custom" or keys["CLIP.PROMPT_TEMPLATE"] != [ONE]:
            raise UserError("TPT learns its prompt from TPT.CTX_INIT. Remove CLIP.PROMPT_MODE and PROMPT_TEMPLATE.")
        if keys["MODEL.CKPT_PATH"] and keys["MODEL.USE_CLIP"]:
            raise UserError("To Marsden and Döbler's TPT, MODEL.CKPT_PATH is a CoOp prompt, which is not supported.")

    def _with_context(self, layer: nn.Module, tokens: object, embedded: Tensor) -> Tensor:
        embedded = embedded.clone()
        embedded[:, self.place] = self.context
        return embedded

    def _logits(self, features: Tensor) -> Tensor:
        with self.text_tower.token_embedding().register_forward_hook(self._with_context):
            texts = F.normalize(self.text_tower(self.tokens).float())
        with without_autocast(features):
            return self.scale * features @ texts.T

    @torch.enable_grad()
    def _answer(self, image: Tensor) -> Tensor:
        features, kept = self.embed_views(image)[0], None
        for _ in range(self.steps):
            logits = self._logits(features)
            kept = by_confidence(logits, self.selection)[0] if kept is None else kept
            self.optimizer.minimise(entropy(logits[kept].log_softmax(1).logsumexp(0)))
        with torch.no_grad():
            answer = self._logits(features[:1])[0]
            self.context.copy_(self.start)
            self.optimizer.state.clear()
        return answer

    def adapt(self, images: Tensor) -> Tensor:
        return torch.stack([self._answer(image) for image in images])
