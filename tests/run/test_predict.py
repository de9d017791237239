import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import error_of, three, write_image
from PIL import Image
from torchvision.transforms.functional import to_tensor

from tta_plugins.data.digits import digits


def test_predict_answers_any_folder_in_name_order(command, model, demo_cache):
    clean, labels = digits(held_out=True)
    for number, image in enumerate(0.4 + 0.15 * clean[:200]):
        (folder := Path("photos", str(int(labels[number])) * (number % 2))).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image).byte().permute(1, 2, 0).numpy()).save(folder / f"{number:03}.png")
    words = ("--model", "demo:deep", "--checkpoint", demo_cache / "demo/deep.pt", "--classes", ",".join("abcdefghij"))
    outcome = command("predict", "photos", *words, "--out", "answers.csv", "--export", "plain.pt")
    assert outcome.out.splitlines()[-1] == "Verdict, without labels: adapting helps."
    rows = list(csv.DictReader(Path("answers.csv").read_text().splitlines()))
    assert [row["image"] for row in rows] == sorted(path.as_posix()[7:] for path in Path("photos").rglob("*.png"))
    assert np.mean([row["class"] == "abcdefghij"[labels[int(Path(row["image"]).stem)]] for row in rows]) > 0.85
    assert error_of(torch.load("plain.pt", weights_only=False), 0.4 + 0.15 * clean, labels) < 15


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
def test_predict_takes_the_number_of_classes_from_the_checkpoint(command, suffix):
    import safetensors.torch
    import timm

    state = timm.create_model("resnet10t", num_classes=3).state_dict()
    (torch.save if suffix == "pt" else safetensors.torch.save_file)(state, f"mine.{suffix}")
    write_image(Path("photos/a.png"))
    assert (
        command(
            "predict", "photos", "--model", "timm:resnet10t", "--checkpoint", f"mine.{suffix}", "--out", "a.csv"
        ).status
        == 0
    )
    assert int(next(csv.DictReader(Path("a.csv").read_text().splitlines()))["prediction"]) < 3


@pytest.mark.parametrize("combine", ["mean_logit", "mean_prob", "vote"])
def test_the_confidence_is_the_models_probability_however_members_would_be_combined(command, refused, combine):
    write_image(Path("photos/a.png"))
    words = ("predict", "photos", "--model", "python:helpers:three", "--out", "a.csv", "MODEL.ADAPTATION", "source")
    assert "does not obey the key SETTING" in refused(*words, "SETTING", "episodic")
    assert command(*words, "MODEL.COMBINE", combine).status == 0
    torch.manual_seed(0)
    expected = three().eval()(to_tensor(Image.open("photos/a.png"))[None]).softmax(1).max().item()
    (row,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert float(row["confidence"]) == pytest.approx(expected, abs=1e-4)
