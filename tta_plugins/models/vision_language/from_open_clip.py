"""`open_clip:ARCH:WEIGHTS` members. WEIGHTS is one of OpenCLIP's tags, or a file."""

from collections.abc import Sequence
from typing import Any

from PIL.Image import Resampling
from torch import Tensor, nn

from tta_plugins.data.images import TorchvisionFraming
from tta_plugins.errors import UserError, choose, first_line
from tta_plugins.models.processors import Preprocessing
from tta_plugins.models.vision_language.building import Towers
from tta_plugins.models.vision_language.classifier import TextTower
from tta_plugins.models.vision_language.prompts import open_clip_library
from tta_plugins.utils.files import user_path


class _TextTower(TextTower):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer

    def tokens(self, texts: Sequence[str]) -> Tensor:
        return self.tokenizer(list(texts))

    def token_embedding(self) -> nn.Module:
        if (embedding := getattr(getattr(self.model, "text", self.model), "token_embedding", None)) is None:
            raise UserError("Prompts cannot be tuned in this kind of text tower.")
        return embedding

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model.encode_text(tokens)


def open_clip_name(text: str) -> str:
    library, (typed, _, weights) = open_clip_library(), text.partition(":")
    architecture = choose("OpenCLIP model", typed.replace("/", "-"), library.list_models())
    tags = library.list_pretrained_tags_by_model(architecture)
    if not weights:
        raise UserError(f"Name the weights, as in open_clip:{architecture}:WEIGHTS: a file, or {', '.join(tags)}.")
    return f"{architecture}:{weights if user_path(weights).is_file() else choose('weights file or tag', weights, tags)}"


def preprocessing(name: str) -> Preprocessing:
    library, (architecture, _, weights) = open_clip_library(), name.partition(":")
    stated = library.get_pretrained_cfg(architecture, weights)
    side = library.get_model_config(architecture)["vision_cfg"].get("image_size", 224)
    resample = Resampling[stated.get("interpolation", "bicubic").upper()]
    mean, std = stated.get("mean", library.OPENAI_DATASET_MEAN), stated.get("std", library.OPENAI_DATASET_STD)
    return Preprocessing(side, TorchvisionFraming(stated.get("resize_mode") == "squash", 1.0, resample), mean, std)


def open_clip_towers(name: str) -> Towers:
    library, (architecture, _, weights) = open_clip_library(), name.partition(":")
    stated = library.get_pretrained_cfg(architecture, weights)
    try:
        # Under the plain name, OpenCLIP would run OpenAI's weights with another activation than they were trained with.
        quick_gelu, place = stated.get("quick_gelu", False), weights if stated else str(user_path(weights))
        model = library.create_model(architecture, place, force_quick_gelu=quick_gelu)
        tokenizer = library.get_tokenizer(architecture)
    except Exception as error:  # the hub client's errors share no base class
        raise UserError(f"Cannot load open_clip:{name}: {first_line(error)}") from error
    image_tower, model.visual = model.visual, None
    bias = 0.0 if getattr(model, "logit_bias", None) is None else model.logit_bias.item()
    scale = model.logit_scale.double().exp().item()
    return Towers(image_tower, _TextTower(model, tokenizer), scale, bias, preprocessing(name), bool(stated))
