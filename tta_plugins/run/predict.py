"""`predict`: any folder of images, adapted on in a shuffled order, and answered in the order of the names."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch

from tta_plugins.config.building import build
from tta_plugins.config.config import Config
from tta_plugins.data.batches import Batches
from tta_plugins.data.images import FileImages
from tta_plugins.errors import UserError
from tta_plugins.library.adapted import Adapted
from tta_plugins.library.inputs import set_up_of
from tta_plugins.models.checkpoints import save
from tta_plugins.models.member import Member
from tta_plugins.run import device
from tta_plugins.run.inputs import Inputs
from tta_plugins.utils.console import progress
from tta_plugins.utils.files import write_csv

_VERDICTS = {
    "helps": "adapting helps",
    "hurts": "adapting hurts on these images",
    "unsure": "unsure whether adapting changes the error",
}


# Beside the method's keys. The others describe a run's stream or its folder, of which `predict` has neither.
_OBEYED = (
    "DEVICE", "RNG_SEED", "DETERMINISM", "CKPT_DIR", "CUDNN.", "SPEED.", "CLIP.", "MODEL.ADAPTATION", "MODEL.WEIGHTS",
    "CORRUPTION.CLASSES", "CORRUPTION.IMAGE_SIZE", "CORRUPTION.NUM_EX", "CORRUPTION.OFFSET", "CORRUPTION.SUBSET",
    "TEST.BATCH_SIZE", "TEST.SHUFFLE", "TEST.NUM_WORKERS",
)  # fmt: skip


class Answer(NamedTuple):
    predicted: int
    confidence: float


def require_obeyed(config: Config, overrides: Iterable[str]) -> None:
    for key in overrides:
        if key not in config.method_keys and not key.startswith(_OBEYED):
            raise UserError(f"predict does not obey the key {key}. Remove it, or run cfgs/folder/clesp_plus.yaml.")


def _answers(method: Adapted, batches: Batches) -> list[Answer]:
    """There is one member, so every way to combine the members gives its own probabilities."""
    answers: list[Answer] = []
    with progress(len(batches.samples), unit="image") as bar:
        for batch in batches:
            (logits,) = method.step_and_watch(method.admit(batch))
            confidence, predicted = logits.softmax(1).max(1)
            answers += map(Answer, predicted.tolist(), confidence.tolist())
            bar.update(len(batch))
    return answers


def _export(method: Adapted, member: Member, path: Path) -> None:
    plain = method.export().to(torch.device("cpu"))
    save(plain, path)
    mean, std = ([round(value, 4) for value in each.flatten().tolist()] for each in (member.mean, member.std))
    print(f"Wrote the export '{plain.exported_as}' to {path}. It takes images normalised by {mean} and {std}.")


def predict(config: Config, out: Path, export: Path | None) -> None:
    inputs = Inputs(config)
    print(*inputs.notes, sep="\n")
    (member,) = inputs.members
    samples = inputs.samples(inputs.stages[0])
    (images,) = samples.sources
    assert isinstance(images, FileImages)

    device.seed_all(config["RNG_SEED"])
    set_ups = [set_up_of(member.network)]
    ensemble, unadapted = build(config, [member], {"num_classes": inputs.classes})
    method = Adapted(ensemble, unadapted, config.schedule, set_ups, several=False)
    answers = _answers(method, inputs.batches(samples, config["TEST.BATCH_SIZE"]))

    names, classes = [images.names[index] for index in samples.indices], inputs.class_names
    lines = [
        [name, answer.predicted, classes[answer.predicted], f"{answer.confidence:.4f}"]
        for name, answer in sorted(zip(names, answers, strict=True))
    ]
    write_csv(out, [["image", "prediction", "class", "confidence"], *lines])
    print(f"Wrote {len(samples)} predictions to {out}.")
    if export:
        _export(method, member, export)
    print(f"Verdict, without labels: {_VERDICTS[method.health()['verdict']]}.")
