"""`hf:` members: the image classifiers of transformers, each with its own preprocessing."""

from pathlib import Path
from typing import Any

from tta_plugins.errors import UserError, first_line
from tta_plugins.models.checkpoints import load_weights
from tta_plugins.models.member import Member
from tta_plugins.models.processors import Preprocessing, read_processor
from tta_plugins.utils.files import user_path


def load(kind: str, name: str, **options: Any) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise UserError('hf: members need transformers: install our extra, pip install ".[hf]".') from error
    transformers.utils.logging.disable_progress_bar()
    place = user_path(name) if user_path(name).is_dir() else name
    try:
        return getattr(transformers, kind).from_pretrained(place, trust_remote_code=False, **options)
    except Exception as error:  # the hub client's errors share no base class
        raise UserError(
            f"Cannot load hf:{name}: {first_line(error)}\nIt must be an image classifier, CLIP or SigLIP on "
            "https://huggingface.co, or a folder that its model and processor were saved to with save_pretrained."
        ) from error


def preprocessing(name: str) -> Preprocessing:
    return read_processor(f"hf:{name}", load("AutoImageProcessor", name))


def hf_member(name: str, classes: int, checkpoint: Path | None) -> Member:
    if checkpoint:
        import transformers

        config = load("AutoConfig", name)
        config.num_labels = classes or config.num_labels
        network = transformers.AutoModelForImageClassification.from_config(config)
        load_weights(network, checkpoint)
    else:
        network, report = load("AutoModelForImageClassification", name, output_loading_info=True)
        if missing := sorted(report["missing_keys"]):  # transformers leaves those at random
            raise UserError(f"hf:{name} has no trained {missing[0]}. It must be a classifier, not a bare backbone.")
    side, _, mean, std = preprocessing(name)
    published = not checkpoint and not user_path(name).is_dir()
    return Member(network.float(), mean, std, side=side, published=published)
