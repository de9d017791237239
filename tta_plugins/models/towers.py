"""The two towers of CLIP and SigLIP, as transformers and OpenCLIP have them."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PIL.Image import Resampling
from torch import Tensor, nn

from tta_plugins.config.files import read_text
from tta_plugins.data.images import TorchvisionResizeCrop
from tta_plugins.errors import UserError, choose, explaining, first_line
from tta_plugins.models.checkpoints import harmless_extras, read_weights, with_checkpoint
from tta_plugins.models.huggingface import Preprocessing, hf_member, load, load_trained, preprocessing
from tta_plugins.models.member import Member, Needs
from tta_plugins.models.zero_shot import TextTower, Towers, open_clip_library, zero_shot_member
from tta_plugins.utils.files import user_path


class _HFImageTower(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.body, self.projection = model.vision_model, getattr(model, "visual_projection", nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        return self.projection(self.body(pixel_values=images).pooler_output)


class _HFTextTower(TextTower):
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


def any_hf_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    """A CLIP or SigLIP is a zero-shot member, unless it has a trained head."""
    config = load("AutoConfig", name)
    has_head = any("Classification" in kind for kind in config.architectures or ())
    has_head |= checkpoint is not None and not any("image_tower." in key for key in read_weights(checkpoint))
    if config.model_type in ("clip", "siglip") and needs.task.has_zero_shot_models and not has_head:
        return with_checkpoint(zero_shot_member(partial(hf_towers, name), needs), checkpoint)
    return hf_member(name, needs, checkpoint)


def hf_towers(name: str) -> Towers:
    model = load_trained("AutoModel", name, "It must hold both of its towers.")
    tokenizer = load("AutoTokenizer", name)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # transformers makes an empty one where files are missing
        raise UserError(f"hf:{name} lacks its tokenizer's files. Save its processor beside it.")
    bias = model.logit_bias.item() if hasattr(model, "logit_bias") else 0.0
    scale, published = model.logit_scale.double().exp().item(), not user_path(name).is_dir()
    return Towers(_HFImageTower(model), _HFTextTower(model, tokenizer), scale, bias, preprocessing(name), published)


class _OpenClipTextTower(TextTower):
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


def open_clip_name(text: str, family: str) -> str:
    library, (typed, _, weights) = open_clip_library(), text.partition(":")
    architecture = choose("OpenCLIP model", typed.replace("/", "-"), library.list_models())
    tags = library.list_pretrained_tags_by_model(architecture)
    if not weights:
        raise UserError(f"Name the weights, as in open_clip:{architecture}:WEIGHTS: a file, or {', '.join(tags)}.")
    return f"{architecture}:{weights if user_path(weights).is_file() else choose('weights file or tag', weights, tags)}"


def _stated(architecture: str, weights: str) -> dict[str, Any]:
    """How these weights were trained: by their tag, by the config beside their file, or by all the tags alike."""
    library, beside = open_clip_library(), user_path(weights).with_name("open_clip_config.json")
    if stated := library.get_pretrained_cfg(architecture, weights):
        return stated
    if beside.is_file():
        with explaining(f"{beside} is damaged", ValueError, AttributeError, TypeError):
            config = json.loads(read_text(beside))
            return config.get("preprocess_cfg", {}) | {"quick_gelu": config.get("model_cfg", {}).get("quick_gelu")}
    names = library.list_pretrained_tags_by_model(architecture)
    tags = [library.get_pretrained_cfg(architecture, name) for name in names]
    if len({(tuple(tag["mean"]), tuple(tag["std"])) for tag in tags}) > 1:
        raise UserError(f"The weights of {architecture} differ in their normalisation. State this file's in {beside}.")
    return {name: value for tag in tags[:1] for name, value in tag.items() if all(t.get(name) == value for t in tags)}


def open_clip_preprocessing(name: str) -> Preprocessing:
    library, (architecture, _, weights) = open_clip_library(), name.partition(":")
    stated = _stated(architecture, weights)
    side = library.get_model_config(architecture)["vision_cfg"].get("image_size", 224)
    resample = Resampling[stated.get("interpolation", "bicubic").upper()]
    mean, std = stated.get("mean", library.OPENAI_DATASET_MEAN), stated.get("std", library.OPENAI_DATASET_STD)
    return Preprocessing(side, TorchvisionResizeCrop(stated.get("resize_mode") == "squash", 1.0, resample), mean, std)


def open_clip_towers(name: str) -> Towers:
    library, (architecture, _, weights) = open_clip_library(), name.partition(":")
    is_tag, quick_gelu = not user_path(weights).is_file(), bool(_stated(architecture, weights).get("quick_gelu"))
    try:
        # Under the plain name, OpenCLIP would run OpenAI's weights with another activation than they were trained with.
        with harmless_extras():
            place = weights if is_tag else str(user_path(weights))
            model = library.create_model(architecture, place, force_quick_gelu=quick_gelu)
        tokenizer = library.get_tokenizer(architecture)
    except Exception as error:  # the hub client's errors share no base class
        if not is_tag:
            read_weights(user_path(weights))  # which says what is wrong with a file
        raise UserError(f"Cannot load open_clip:{name}: {first_line(error)}") from error
    if (inner := getattr(tokenizer, "tokenizer", None)) is not None:  # OpenCLIP 2 calls what transformers 5 has dropped
        vars(inner)["batch_encode_plus"] = inner.__call__
    image_tower, model.visual = model.visual, None
    image_tower.output_tokens = False  # CoCa's would return them beside the feature
    bias = 0.0 if getattr(model, "logit_bias", None) is None else model.logit_bias.item()
    scale = model.logit_scale.double().exp().item()
    return Towers(image_tower, _OpenClipTextTower(model, tokenizer), scale, bias, open_clip_preprocessing(name), is_tag)


def open_clip_member(name: str, needs: Needs, checkpoint: Path | None) -> Member:
    return with_checkpoint(zero_shot_member(partial(open_clip_towers, name), needs), checkpoint)
