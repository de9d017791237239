import csv
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import error_of, images, interrupt, segmenter, three, write_image
from PIL import Image
from torch.nn import functional as F
from torchvision.transforms.functional import to_tensor

from tta_plugins.core.adapter import Adapter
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


def lines(path):
    with open(path, newline="", encoding="utf-8", errors="surrogateescape") as file:
        return list(csv.DictReader(file))


def words(model="three", out="a.csv", given="photos"):
    return ("predict", given, "--model", f"python:helpers:{model}", "--out", out)


def test_every_page_gets_a_line_and_each_cell_names_its_file(command):
    names = ["-x.png", "@a.png", os.fsdecode(b"caf\xe9.png"), os.fsdecode(b"caf\xe8.png")]
    for name in names:
        write_image(Path("photos", name))
    pages = [Image.new("RGB", (16, 16), colour) for colour in ("red", "green", "blue")]
    for name in ("stack.tif", "clip.gif"):
        pages[0].save(f"photos/{name}", save_all=True, append_images=pages[1:])
    assert command(*words()).status == 0
    found = lines("a.csv")
    assert len({(line["image"], line["frame"]) for line in found}) == 10
    assert all(Path("photos", line["image"]).is_file() and line["image"][0] not in "-@'" for line in found)
    torch.manual_seed(0)
    expected = three().eval()(torch.stack(list(map(to_tensor, pages)))).softmax(1).amax(1).tolist()
    assert [float(line["unadapted_confidence"]) for line in found[-3:]] == pytest.approx(expected, abs=1e-4)


def test_it_destroys_no_file_and_checks_before_the_work(command, refused):
    write_image(Path("photos/a.png"))
    Path("a.csv").write_text("x\ny\nz\n")
    assert "--overwrite" in refused(*words("absent"))
    assert "is an input" in refused(*words(), "--classes", "a.csv", "--overwrite")
    assert "the same file" in refused(*words(out="b.csv"), "--export", "b.csv")
    assert "Cannot write" in refused(*words(out="a.csv/b.csv"))
    assert "inside photos" in refused(*words("segmenter", out="photos/out"))
    assert "a folder" in refused(*words("segmenter", out="b.csv"))
    assert Path("a.csv").read_text() == "x\ny\nz\n"
    assert command(*words(), "--overwrite").status == 0 and len(lines("a.csv")) == 1


def test_damaged_images_are_all_named_and_cost_no_other_answer(refused):
    for number in range(5):
        write_image(Path(f"photos/{number}.png"))
    Path("photos/0.png").write_bytes(b"")
    Path("photos/3.png").write_bytes(Path("photos/1.png").read_bytes()[:80])
    message = refused(*words())
    assert "0.png" in message and "3.png" in message
    assert [line["image"] for line in lines("a.csv")] == ["1.png", "2.png", "4.png"]


def test_an_interruption_leaves_nothing_and_promises_nothing(command, monkeypatch):
    for number in range(3):
        write_image(Path(f"photos/{number}.png"))
    interrupt(monkeypatch, after=2)
    outcome = command(*words("segmenter", "out"), "MODEL.ADAPTATION", "source")
    assert (outcome.status, outcome.err, os.listdir()) == (130, "Interrupted.\n", ["photos"])


def test_a_segmenter_gets_masks_and_overlays_at_each_files_size(command):
    write_image(Path("photos/a.png"), size=(40, 32))
    write_image(Path("photos/a.jpg"), size=(24, 64))
    assert command(*words("segmenter", "out"), "--classes", "sky,road,tree", "MODEL.ADAPTATION", "source").status == 0
    for line in lines("out/predictions.csv"):
        frame = to_tensor(Image.open(Path("photos", line["image"])))[None]
        expected = F.interpolate(segmenter()(frame), frame.shape[2:], mode="bilinear").argmax(1)[0]
        assert np.array_equal(Image.open(Path("out", line["mask"])), expected)
        width, height = Image.open(Path("out", line["overlay"])).size
        assert height / width > frame.shape[2] / frame.shape[3]  # by its legend
    assert len(list(Path("out/masks").iterdir())) == 2


def test_a_multi_label_model_has_a_line_for_each_output(command):
    write_image(Path("photos/a.png"))
    assert command(*words(), "--multi-label", "--classes", "x,y,z", "MODEL.ADAPTATION", "source").status == 0
    torch.manual_seed(0)
    (probs,) = three().eval()(to_tensor(Image.open("photos/a.png"))[None]).sigmoid().tolist()
    expected = [(name, str(int(p > 0.5)), f"{max(p, 1 - p):.4f}") for name, p in zip("xyz", probs, strict=True)]
    assert [(line["class"], line["prediction"], line["confidence"]) for line in lines("a.csv")] == expected
    assert command(*words("segmenter", "out"), "--multi-label", "--classes", "x,../y,z").status == 0
    assert sorted(os.listdir("out/masks")) == ["0_x", "1_y", "2_z"]


def test_a_video_is_answered_in_its_own_order(command, refused, monkeypatch):
    av = pytest.importorskip("av")
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 10, width=32, height=32)
        for level in (*range(0, 240, 40), None):
            picture = level is not None and Image.new("RGB", (32, 32), (level,) * 3)
            container.mux(stream.encode(av.VideoFrame.from_image(picture) if picture else None))
    seen, step = [], Adapter.step
    monkeypatch.setattr(Adapter, "step", lambda self, images: seen.append(images.mean()) or step(self, images))
    assert command(*words("segmenter", "out", "clip.mp4")).status == 0
    assert [255 * level for level in seen] == pytest.approx(range(0, 240, 40), abs=5)
    assert sorted(os.listdir("out/masks")) == [f"00000{number}.png" for number in range(6)]
    Path("broken.mp4").write_bytes(b"no video")
    assert "as a video" in refused(*words(given="broken.mp4"))


def test_onnx_runtime_runs_the_export_with_its_view_at_any_batch_and_size():
    runtime = pytest.importorskip("onnxruntime")
    from tta_plugins.models.filters import as_layer
    from tta_plugins.predict.onnx_export import write_onnx

    view = as_layer(1 + torch.rand(3, 16, 16), torch.zeros(1, 1, 1), torch.ones(1, 1, 1))
    plain, batch = torch.nn.Sequential(view, segmenter()).eval(), images(5, side=22)[..., :18]
    assert "image size are free" in write_onnx(plain, images(2, side=16), Path("model.onnx"))
    (theirs,) = runtime.InferenceSession("model.onnx").run(None, {"images": batch.numpy()})
    np.testing.assert_allclose(theirs, plain(batch).detach(), atol=1e-3)


def test_predict_exports_onnx_and_takes_an_encoders_name(command, refused):
    pytest.importorskip("onnxruntime")
    write_image(Path("photos/a.png"))
    assert "ONNX Runtime gave torch's answers" in command(*words(), "--export", "model.onnx").out
    assert "encoder" in refused(*words(out="b.csv"), "--encoder", "nonsense")
