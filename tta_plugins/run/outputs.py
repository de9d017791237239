"""What a run leaves for people: its record, a CSV of predictions, adapted members, and the members' clean accuracy."""

import itertools
import platform
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tta_plugins import __version__
from tta_plugins.catalogue import BUILT_IN, run_name
from tta_plugins.config.config import Config
from tta_plugins.core.augment import in_one_size
from tta_plugins.core.sample import MOST_IMAGES, are_typical, sample_size
from tta_plugins.data.batches import Samples
from tta_plugins.data.streams import choose_images, time_limit
from tta_plugins.errors import UserError
from tta_plugins.metrics.scores import mean_error
from tta_plugins.models.checkpoints import save
from tta_plugins.models.encoder import Encoder
from tta_plugins.models.filters import VIEW
from tta_plugins.models.member import Member
from tta_plugins.names import CLEAN, UNLABELLED
from tta_plugins.records import predictions, record, tuning
from tta_plugins.report.formats import Grid
from tta_plugins.run import device
from tta_plugins.run.checkpoint import Checkpoint
from tta_plugins.run.inputs import Inputs
from tta_plugins.run.loop import OnlineLoop
from tta_plugins.utils.files import replacing, write_csv, write_json, write_text


def save_members(loop: OnlineLoop, folder: Path, adapted_on: Samples) -> None:
    """Write the adapted weights with the stream's statistics, and `members.yaml`, whose lines load them back."""
    inputs, items = loop.inputs, []
    places = np.random.RandomState(0).permutation(len(adapted_on))[:MOST_IMAGES]
    drawn = iter(inputs.batches(adapted_on.take(places), 1))
    first = next(drawn)
    images = in_one_size([first, *itertools.islice(drawn, sample_size(first) - 1)])
    networks = loop.adapter.method.export(loop.adapter.admit(images[are_typical(images, images)]))
    adapted = [next(module for module in network.modules() if isinstance(module, Member)) for network in networks]
    for number, (spec, member) in enumerate(zip(inputs.specs, adapted, strict=True)):
        stem = spec.provider.file_stem if loop.member_names.count(spec.title) == 1 else None
        path = folder / f"{stem(spec.name, inputs.classes) if stem else f'member{number}'}.pt"
        view = {name: gain for name, gain in vars(member.network).items() if name == VIEW}
        state = member.network.state_dict() | view
        save({name: value.cpu().contiguous() for name, value in state.items()}, path)
        normalisation = dict(zip(("MEAN", "STD"), spec.normalisation, strict=True)) if spec.normalisation else {}
        items.append({"ARCH": spec.title, "CHECKPOINT": str(path)} | normalisation)
    base = {"_BASE_": "../../config.yaml", "MODEL": {"MEMBERS": items, "CKPT_PATH": "", "SAVE_ADAPTED": False}}
    write_text(folder / "members.yaml", yaml.safe_dump(base, allow_unicode=True, sort_keys=False))


@cache
def _versions() -> dict[str, str]:
    names = ("torch", "torchvision", "robustbench", "numpy", "timm", "transformers", "pillow")
    libraries = {name: found.version for name in names for found in distributions(name=name)}
    return {"tta_plugins": __version__, "python": platform.python_version()} | libraries


def _built_in_parent(config: Config) -> str:
    """The name of the built-in method that a user's own is a subclass of, if any."""
    if config["MODEL.ADAPTATION"] in BUILT_IN:
        return ""
    names = [vars(kind).get("name") for kind in config.method.__mro__]
    return next((str(name) for name in names if name in BUILT_IN), "")


def write_record(folder: Path, loop: OnlineLoop, described: dict[str, Any], checkpoint: Checkpoint) -> None:
    inputs, config, columns = loop.inputs, loop.config, checkpoint.columns()
    with replacing(folder / record.PREDICTIONS) as scratch:
        scratch.write_bytes(predictions.to_bytes(columns, inputs.task))
    if config.dataset.is_users and not config.dataset.drifts:
        lines = inputs.task.answer_lines(inputs.dataset, checkpoint.domains, columns, loop.combine)
        if lines:
            write_csv(folder / "predictions.csv", lines)
    trained = [parameter for parameter in loop.adapter.parameters() if parameter.requires_grad]
    member_images = max(checkpoint.streamed, 1) * len(inputs.members)
    content = {
        "format": record.FORMAT,
        "name": run_name(inputs.config.values),
        "title": inputs.config.title,
        **inputs.task.record_fields(checkpoint.domains, inputs.class_names),
        **{name: inputs.config[key] for name, key in record.STATED_KEYS.items()},
        "revision": inputs.config.revision,
        "earlier_revisions": sorted(set(checkpoint.revisions) - {inputs.config.revision}),
        "mean_error": mean_error([domain["error"] for domain in checkpoint.domains]),
        "seconds": checkpoint.seconds,
        "precision": "bfloat16" if config["MIXED_PRECISION"] else "float32",
        "device": device.describe(inputs.device),
        "tf32": device.tf32_in_use(inputs.device),
        "peak_memory_mb": checkpoint.peak_memory_mb,
        "trained_parameters": sum(parameter.numel() for parameter in trained),
        "passes": {
            "forward": checkpoint.forwarded / member_images,
            "backward": checkpoint.backpropagated / member_images,
        },
        "used_source_data": inputs.source is not None,
        "used_source_labels": inputs.source is not None and inputs.config.method.needs_source_labels,
        "labels_used": sum(domain.get("labels_used", 0) for domain in checkpoint.domains),
        "versions": _versions(),
        "warnings": checkpoint.warnings,
        **described,
        "domains": checkpoint.domains,
    }
    encoders = [module for module in loop.adapter.modules() if isinstance(module, Encoder)]
    optional = {
        "encoder": encoders and {"name": encoders[0].name, "weights_hash": encoders[0].weights_hash()},
        "parent": _built_in_parent(config),
        "has_examples": config["TEST.KEEP_EXAMPLES"],
        "latex": config["DESC_LATEX"],
        "classes": inputs.widened_classes,
        "time_limit": time_limit(inputs.config.values),
        "tuning": tuning.of_keys(inputs.config.values),
    }
    content |= {name: value for name, value in optional.items() if value}
    write_json(folder / record.RESULTS, content)  # last, as it marks the run finished


def clean_accuracies(inputs: Inputs) -> Grid:
    images = inputs.dataset.domain(CLEAN, 0)
    if (images.labels == UNLABELLED).any():
        raise UserError(
            "--check needs clean images in class folders. For other data, run `source` on the clean domain."
        )
    samples = Samples.of(images, choose_images(images.labels, inputs.stream, inputs.classes))
    batches = inputs.batches(samples, max(inputs.config["TEST.BATCH_SIZE"], 64))
    grid = Grid(f"Clean accuracy in %, on {len(samples):,} images", ["member", "measured", "published", "weights"], [])
    for spec, member in zip(inputs.specs, inputs.members, strict=True):
        member.requires_grad_(False)
        predicted = np.concatenate([member(images).argmax(1).cpu() for images in batches])
        accuracy, published = 100 * float(np.mean(predicted == samples.labels)), member.published_accuracy
        weights = "published" if member.published else "other"
        grid.rows.append([member.name, f"{accuracy:.2f}", f"{published:.2f}" if published else "-", weights])
        if published and accuracy < published - 5 - 100 / len(samples) ** 0.5:
            grid.notes.append(f"{member.name} is far below its published figure. Check its weights, MEAN and STD.")
        elif spec.provider.is_users_code and not member.mean.any():
            grid.notes.append(f"{member.name} gets images in [0, 1]. If it was trained otherwise, set MEAN and STD.")
    return grid
