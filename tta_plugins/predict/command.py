"""`predict` from its arguments to its files."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tta_plugins.config.building import build
from tta_plugins.config.config import Config
from tta_plugins.config.files import Layer, read_overrides
from tta_plugins.config.loading import load_config
from tta_plugins.errors import UserError
from tta_plugins.library.adapted import Adapted
from tta_plugins.library.inputs import set_up_of
from tta_plugins.models.checkpoints import save
from tta_plugins.predict.destination import Targets
from tta_plugins.predict.frames import Frames, frames_in, in_batches
from tta_plugins.predict.model import Model, as_images, load_model
from tta_plugins.predict.onnx_export import require_onnx, write_onnx
from tta_plugins.run import device
from tta_plugins.tasks.answers import Answered, Answers, Destination
from tta_plugins.tasks.registry import USUAL_TASK
from tta_plugins.tasks.task import Task
from tta_plugins.utils.console import progress
from tta_plugins.utils.files import user_path, write_csv

_VERDICTS = {
    "helps": "adapting helps",
    "hurts": "adapting hurts on these images",
    "unsure": "unsure whether adapting changes the error",
}
# Beside the method's keys. The others describe a run's stream or its folder, of which `predict` has neither.
_OBEYED = (
    "DEVICE", "RNG_SEED", "DETERMINISM", "CKPT_DIR", "CUDNN.", "SPEED.", "CLIP.", "MODEL.ADAPTATION", "MODEL.WEIGHTS",
    "MODEL.MULTI_LABEL", "CORRUPTION.CLASSES", "CORRUPTION.IMAGE_SIZE", "CORRUPTION.NUM_EX", "CORRUPTION.OFFSET",
    "CORRUPTION.SUBSET", "TEST.BATCH_SIZE", "TEST.SHUFFLE", "TEST.NUM_WORKERS",
)  # fmt: skip


def _config(arguments: Namespace, task: Task) -> Config:
    member = {"ARCH": arguments.model, "CHECKPOINT": arguments.checkpoint, "MEAN": arguments.mean, "STD": arguments.std}
    flags: Layer = {
        "MODEL.MEMBERS": [{name: value for name, value in member.items() if value}],
        "MODEL.ENCODER": arguments.encoder,
        "MODEL.MULTI_LABEL": arguments.multi_label,
        "CORRUPTION.CLASSES": arguments.classes,
        "CORRUPTION.IMAGE_SIZE": arguments.size,
    }
    overrides = read_overrides(arguments.overrides)
    if overrides.keys() & {"MODEL.MEMBERS", "CORRUPTION.DATASET"}:
        raise UserError("predict takes one --model and one folder. For more, run cfgs/folder/clesp_plus.yaml.")
    stated = overrides | {key: value for key, value in flags.items() if value}
    config = load_config(f"{task.configs}/clesp_plus.yaml", {"TEST.SHUFFLE": True} | stated)
    for key in overrides:
        if key not in config.method_keys and not key.startswith(_OBEYED):
            raise UserError(f"predict does not obey the key {key}. Remove it, or run cfgs/folder/clesp_plus.yaml.")
    if config.needs_source:
        raise UserError(f"{config['MODEL.ADAPTATION']} needs clean images, and predict has none.")
    return config


class Prediction:
    def __init__(self, config: Config, model: Model, frames: Frames) -> None:
        self.config, self.model, self.frames, self.task = config, model, frames, model.member.task
        self.device, set_ups = model.member.mean.device, [set_up_of(model.member.network)]
        device.seed_all(config["RNG_SEED"])
        ensemble, unadapted = build(config, [model.member], {"num_classes": len(model.class_names)})
        self.method = Adapted(ensemble, unadapted, config.schedule, set_ups, several=False)

    @property
    def _learns_first(self) -> bool:
        """A video changes as it goes, and under resets or a window an answer is of its own moment."""
        schedule = self.config.schedule
        forgets = schedule.reset_each_batch or schedule.reset_after or schedule.window > 1
        return not (self.frames.is_in_time_order or forgets or self.config["MODEL.ADAPTATION"] == "source")

    def _batches(self, title: str) -> Any:
        with progress(self.frames.count, desc=title, unit="image") as bar:
            size = self.config["TEST.BATCH_SIZE"]
            for frames, pixels in in_batches(self.frames, self.model.fit, size, self.task.writes_folder):
                self.last_images = self.method.admit(as_images(pixels, self.device))
                yield frames, self.last_images
                bar.update(len(frames))

    def _by_image(self, logits: Tensor, images: Tensor) -> Tensor:
        """There is one member, so every way to combine the members gives its own logits."""
        return self.task.as_outputs(logits[0], images)

    def answer(self, answers: Answers) -> None:
        for _, images in self._batches("adapting") if self._learns_first else ():
            self.method.step_and_watch(images)
        step = self.method.logits if self._learns_first else self.method.step_and_watch
        for frames, images in self._batches("answering"):
            adapted, unadapted = (self._by_image(each(images), images) for each in (step, self.method.unadapted))
            for frame, own, source in zip(frames, adapted, unadapted, strict=True):
                answers.add(Answered(frame.file, frame.number, frame.stem, frame.picture, own, source))

    def export(self, path: Path) -> None:
        plain, member, checked = self.method.export().to(torch.device("cpu")), self.model.member, ""
        if path.suffix.lower() == ".onnx":
            checked = " " + write_onnx(plain, member.as_network_input(self.last_images).cpu(), path)
        else:
            save(plain, path)
        mean, std = ([round(value, 4) for value in each.flatten().tolist()] for each in (member.mean, member.std))
        takes = f"It takes images normalised by {mean} and {std}."
        print(f"Wrote the export '{plain.exported_as}' to {path}. {takes}{checked}")


def predict(arguments: Namespace) -> None:
    images, export = user_path(arguments.images), user_path(arguments.export) if arguments.export else None
    targets = Targets(user_path(arguments.out), export, arguments.overwrite)
    config = _config(arguments, USUAL_TASK)
    named = [arguments.classes, arguments.checkpoint, *read_overrides(arguments.overrides).values()]
    targets.require_usable(images, [user_path(text) for text in named if text and len(text) < 255])
    if export and export.suffix.lower() == ".onnx":
        require_onnx()

    frames = frames_in(images, config.stream, config["TEST.NUM_WORKERS"])
    with device.explaining_device_errors(), targets.pictures() as scratch:
        model = load_model(config, frames, device.prepare(config))
        targets.require_suits(task := model.member.task)
        print(*filter(None, [frames.note, *model.notes]), sep="\n")
        prediction = Prediction(_config(arguments, task), model, frames)
        prediction.answer(answers := task.answers(Destination(scratch, model.class_names)))
    write_csv(targets.table, answers.table())
    print(f"Wrote {len(answers)} predictions to {targets.out}.")

    failures = sorted(frames.failures.values())
    try:
        if export:
            prediction.export(export)
    except UserError as error:
        failures.append(str(error))
    print(f"Verdict, without labels: {_VERDICTS[prediction.method.health()['verdict']]}.")
    if failures:
        raise UserError("\n".join([f"The answers are written, but {len(failures)} thing(s) failed:", *failures]))
