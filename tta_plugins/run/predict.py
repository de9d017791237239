"""`predict`: any folder of images, adapted on in a shuffled order, and answered in the order of the names."""

from pathlib import Path

import torch

from tta_plugins.config.loading import Config, build
from tta_plugins.data.images import FileImages
from tta_plugins.library.adapted import Adapted
from tta_plugins.library.inputs import set_up_of
from tta_plugins.models.checkpoints import save
from tta_plugins.run import device
from tta_plugins.run.inputs import Inputs
from tta_plugins.utils.console import progress
from tta_plugins.utils.files import write_csv

_VERDICTS = {
    "helps": "adapting helps",
    "hurts": "adapting hurts on these images",
    "unsure": "unsure whether adapting changes the error",
}


def predict(config: Config, out: Path, export: Path | None) -> None:
    inputs = Inputs(config)
    print(*inputs.notes, sep="\n")
    (member,), samples, names = inputs.members, inputs.samples(inputs.stages[0].domains), inputs.class_names
    (images,), answers = samples.sources, list[tuple[int, float]]()
    assert isinstance(images, FileImages)
    device.seed_all(config.cfg.RNG_SEED)
    set_ups = [set_up_of(member.network)]
    method = Adapted(*build(config, [member], {"num_classes": inputs.classes}), set_ups, False, False)
    with progress(len(samples), unit="image") as bar:
        for batch in inputs.batches(samples, config.cfg.TEST.BATCH_SIZE):
            scores = method((batch - member.mean) / member.std)
            confidence, classes = (scores if member.gives_probabilities else scores.softmax(1)).max(1)
            answers += zip(classes.tolist(), confidence.tolist(), strict=True)
            bar.update(len(batch))
    by_name = sorted(zip((images.names[index] for index in samples.indices), answers, strict=True))
    rows = [[name, number, names[number], f"{sure:.4f}"] for name, (number, sure) in by_name]
    write_csv(out, [["image", "prediction", "class", "confidence"], *rows])
    print(f"Wrote {len(samples)} predictions to {out}.")
    if export:
        save(plain := method.export().to(torch.device("cpu")), export)
        mean, std = ([round(value, 4) for value in each.flatten().tolist()] for each in (member.mean, member.std))
        print(f"Wrote the export '{plain.exported_as}' to {export}. It takes images normalised by {mean} and {std}.")
    print(f"Verdict, without labels: {_VERDICTS[method.health()['verdict']]}.")
