"""The files that a run leaves for people: its record, a CSV of predictions, and adapted members."""

import csv
import io
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml

from tta_plugins import __version__, identity, machine
from tta_plugins.data.folder import Folder
from tta_plugins.data.images import FileImages
from tta_plugins.experiment import Experiment
from tta_plugins.files import replacing, spreadsheet_text, write_json, write_text
from tta_plugins.models.cifar import file_stem
from tta_plugins.models.member import Member
from tta_plugins.progress import Progress
from tta_plugins.results import predictions, record


def save_members(experiment: Experiment, folder: Path) -> None:
    """Write the adapted weights, and `members.yaml`, whose lines load them back."""
    inputs, items = experiment.inputs, []
    adapted = [next(m for m in net.modules() if isinstance(m, Member)) for net in experiment.schedule.method.networks()]
    for number, (spec, member) in enumerate(zip(inputs.specs, adapted, strict=True)):
        # The names that MODEL.WEIGHTS_DIR looks for.
        by_name = spec.provider == "cifar" and experiment.member_names.count(spec.title) == 1
        path = folder / f"{file_stem(spec.name, inputs.classes) if by_name else f'member{number}'}.pt"
        with replacing(path) as scratch:
            torch.save({name: value.cpu().contiguous() for name, value in member.network.state_dict().items()}, scratch)
        normalisation = dict(zip(("MEAN", "STD"), spec.normalisation, strict=True)) if spec.normalisation else {}
        items.append({"ARCH": spec.title, "CHECKPOINT": str(path)} | normalisation)
    base = {"_BASE_": "../../config.yaml", "MODEL": {"MEMBERS": items, "CKPT_PATH": "", "SAVE_ADAPTED": False}}
    write_text(folder / "members.yaml", yaml.safe_dump(base, allow_unicode=True, sort_keys=False))


def _write_csv(path: Path, dataset: Folder, progress: Progress, combine: str) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["domain", "image", "prediction", "class", "label"])
    columns = progress.columns()
    for number, index, predicted, label in zip(
        *(columns[n] for n in ("domain", "index", combine, "label")), strict=True
    ):
        domain = progress.domains[number]["name"]
        images = dataset.domain(domain, 0)
        assert isinstance(images, FileImages)
        names = [dataset.class_names[c] if 0 <= c < dataset.classes else "" for c in (predicted, label)]
        cells = [domain, images.names[index], str(predicted), *names]
        writer.writerow(map(spreadsheet_text, cells))
    write_text(path, text.getvalue())


def write_record(folder: Path, experiment: Experiment, described: dict[str, Any], progress: Progress) -> None:
    inputs, cfg = experiment.inputs, experiment.cfg
    with replacing(folder / record.PREDICTIONS) as scratch:
        scratch.write_bytes(predictions.to_bytes(progress.columns()))
    if isinstance(inputs.dataset, Folder):
        _write_csv(folder / "predictions.csv", inputs.dataset, progress, experiment.combine)
    trained = [parameter for parameter in experiment.schedule.parameters() if parameter.requires_grad]
    libraries = {name: version(name) for name in ("torch", "torchvision", "robustbench", "numpy")}
    content = {
        "format": record.FORMAT,
        "name": identity.run_name(inputs.config),
        "method": cfg.MODEL.ADAPTATION,
        "dataset": cfg.CORRUPTION.DATASET,
        "setting": cfg.SETTING,
        "combine": experiment.combine,
        "mean_error": predictions.mean_error([domain["error"] for domain in progress.domains]),
        "seconds": progress.seconds,
        "seed": cfg.RNG_SEED,
        "batch_size": cfg.TEST.BATCH_SIZE,
        "precision": "bfloat16" if cfg.MIXED_PRECISION else "float32",
        "device": machine.describe(inputs.device),
        "peak_memory_mb": progress.peak_memory_mb,
        "trained_parameters": sum(parameter.numel() for parameter in trained),
        "used_source_data": inputs.source is not None,
        "labels_used": sum(domain.get("labels_used", 0) for domain in progress.domains),
        "versions": {"tta_plugins": __version__, "python": platform.python_version()} | libraries,
        "hyperparameters": identity.hyperparameters(inputs.config),
        "warnings": progress.warnings,
        **described,
        "domains": progress.domains,
    }
    write_json(folder / record.RESULTS, content)  # last, as it marks the run finished
