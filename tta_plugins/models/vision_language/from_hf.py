"""CLIP and SigLIP as transformers has them."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from tta_plugins.errors import UserError
from tta_plugins.models.huggingface import load, preprocessing
from tta_plugins.models.vision_language.building import Towers
from tta_plugins.models.vision_language.classifier import TextTower
from tta_plugins.utils.files import user_path


class _ImageTower(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.body, self.projection = model.vision_model, getattr(model, "visual_projection", nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        return self.projection(self.body(pixel_values=images).pooler_output)


class _TextTower(TextTower):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.body, self.projection = model.text_model, getattr(model, "text_projection", nn.Identity())
        self.tokenizer, self.length = tokenizer, model.config.text_config.max_position_embeddings
        # SigLIP reads its last position, and was trained on padded text without a mask. CLIP stops at the end mark.
        self.padding = "max_length" if model.config.model_type == "siglip" else "longest"

    def tokens(self, texts: Sequence[str]) -> Tensor:
        options = dict(padding=self.padding, max_length=self.length, truncation=True, return_tensors="pt")
        return self.tokenizer([text.lower() for text in texts], **options)["input_ids"]

    def token_embedding(self) -> nn.Module:
        return self.body.embeddings.token_embedding

    def forward(self, tokens: Tensor) -> Tensor:
        return self.projection(self.body(input_ids=tokens).pooler_output)


def is_vision_language(name: str) -> bool:
    config = load("AutoConfig", name)
    is_classifier = any("Classification" in kind for kind in config.architectures or ())
    return config.model_type in ("clip", "siglip") and not is_classifier


def hf_towers(name: str) -> Towers:
    if not is_vision_language(name):
        raise UserError(f"hf:{name} is neither a CLIP nor a SigLIP model.")
    model, report = load("AutoModel", name, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):  # transformers leaves those at random
        raise UserError(f"hf:{name} has no trained {missing[0]}. It must hold both of its towers.")
    model, tokenizer = model.float(), load("AutoTokenizer", name)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # transformers makes an empty one where files are missing
        raise UserError(f"hf:{name} lacks its tokenizer's files. Save its processor beside it.")
    bias = model.logit_bias.item() if hasattr(model, "logit_bias") else 0.0
    scale, published = model.logit_scale.double().exp().item(), not user_path(name).is_dir()
    return Towers(_ImageTower(model), _TextTower(model, tokenizer), scale, bias, preprocessing(name), published)
