from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import images, segmenter, write_frames, write_image
from PIL import Image
from sklearn.metrics import jaccard_score
from torch import nn
from torch.nn import functional as F

import tta_plugins
from tta_plugins import Tent, UserError, adapt
from tta_plugins.data.dataset import Request
from tta_plugins.data.digits import Frames
from tta_plugins.data.segmentation import ACDC, Cityscapes
from tta_plugins.models.demo import demo_member
from tta_plugins.models.outputs import main_output
from tta_plugins.tasks.segmentation import Segmentation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
METHODS = ("source", "norm", "norm_alpha", "tent", "eta", "tent_acdc", "cotta", "clesp", "clesp_plus")


def enlarged(maps, size):
    return F.interpolate(maps, size, mode="bilinear")


def tiny_segformer(classes=3):
    import transformers

    sizes = dict(depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, sr_ratios=[1] * 4)
    config = transformers.SegformerConfig(num_labels=classes, decoder_hidden_size=8, **sizes)
    return transformers.SegformerForSemanticSegmentation(config).eval()


class Pooling(nn.Module):
    """As torchvision's DeepLabV3: a dict, and a BatchNorm after global pooling."""

    def __init__(self):
        super().__init__()
        from torchvision.models.segmentation.deeplabv3 import ASPPPooling

        self.pooled, self.body = ASPPPooling(3, 3), segmenter()

    def forward(self, x):
        return {"out": enlarged(self.body(x + self.pooled(x)), x.shape[2:]), "aux": x}


class WithSideHead(nn.Sequential):
    """As segmentation_models_pytorch's."""

    def forward(self, x):
        return super().forward(x), x.mean((2, 3))


@pytest.mark.parametrize("build", [tiny_segformer, Pooling, lambda: WithSideHead(*segmenter())])
@pytest.mark.parametrize("name", METHODS)
def test_any_librarys_segmenter_is_adapted_one_frame_at_a_time(build, name):
    models, frames = [build().eval() for _ in range(1 + (name == "clesp"))], images(3, side=32)[..., :28]
    method = adapt(models, name, combine="mean_logit")
    answers = torch.cat([method(frame[None]) for frame in frames])
    unadapted = sum(enlarged(main_output(model(frames)), (32, 28)) for model in models) / len(models)
    assert answers.shape == (3, 3, 32, 28) and method.health()["samples"] == 3 * 32
    if name in ("source", "tent_acdc", "clesp"):  # their first answer has the stored statistics
        torch.testing.assert_close(answers[0], unadapted[0], atol=1e-4, rtol=0)
    elif name != "clesp_plus":  # which may find that the source is best
        assert not torch.equal(answers[0], unadapted[0])


def test_tent_takes_the_step_of_a_plain_loop_with_the_entropy_of_each_pixel():
    ours, plain, frame = Tent(segmenter()), segmenter().train(), images(1, side=12)
    optimizer = torch.optim.Adam(plain[1].parameters(), 1e-3)
    for _ in range(3):
        logits = enlarged(plain(frame), 12)
        torch.testing.assert_close(ours(frame), logits, atol=1e-4, rtol=0)
        optimizer.zero_grad()
        (-(logits.softmax(1) * logits.log_softmax(1)).sum(1)).mean().backward()
        optimizer.step()


@pytest.mark.parametrize("threshold", [0.0, 1.0])
def test_cottas_teacher_is_multi_scale_where_the_source_is_unsure(threshold):
    model, frame = segmenter(), images(1, side=12)
    views = [enlarged(frame, round(12 * scale)) for scale in np.arange(0.5, 2.1, 0.25)]
    maps = (
        [each for view in views for each in (model(view), model(view.flip(3)).flip(3))] if threshold else [model(frame)]
    )
    expected = torch.stack([enlarged(each, 12).softmax(1) for each in maps]).mean(0)
    torch.testing.assert_close(adapt(model, "cotta", confidence=threshold)(frame).softmax(1), expected)


def test_a_mirrored_view_is_put_back():
    task, frames = Segmentation(), images(2)
    assert torch.equal(task.mirrored_back(task.as_rows(frames.flip(3), frames), frames), task.as_rows(frames, frames))


def test_a_method_that_cannot_segment_is_refused_by_name(refused):
    assert "roid cannot segment" in refused("--cfg", "cfgs/acdc/roid.yaml")
    with pytest.raises(UserError, match="ROID cannot segment"):
        adapt(segmenter(), "roid")(images(1))


@pytest.mark.parametrize("models", [segmenter(), [Pooling().eval(), segmenter(width=6)]], ids=["one", "two"])
def test_compare_and_export(models):
    method, frames = adapt(models, "source"), images(4, side=12)
    masks = method(frames).argmax(1)
    masks[:, 0] = 255
    assert method.compare(frames, masks)["miou"] == 100
    with torch.no_grad():
        torch.testing.assert_close(enlarged(method.export()(frames), 12), method.predict(frames))


def folder_run(name="source", *words):
    return (
        "--cfg",
        f"cfgs/segmentation_folder/{name}.yaml",
        "DATA_DIR",
        "frames",
        "MODEL.MEMBERS",
        "python:helpers:segmenter",
        *words,
    )


@pytest.mark.parametrize("size", [0, 16])
def test_miou_is_scikit_learns_on_masks_that_are_never_scaled(finish, size):
    write_frames("frames")
    (domain,) = finish(*folder_run("source", "CORRUPTION.IMAGE_SIZE", size)).record["domains"]
    pictures = [Image.open(f"frames/day/images/{n}.png").resize((20, 16) if size else (40, 32), 2) for n in range(4)]
    frames = torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 255
    predicted = enlarged(enlarged(segmenter()(frames), frames.shape[2:]), (32, 40)).argmax(1).numpy()
    masks = np.stack([Image.open(f"frames/day/masks/{n}.png") for n in range(4)])
    expected = 100 * jaccard_score(masks[masks != 255], predicted[masks != 255], average=None)
    assert domain["class_ious"]["mean_logit"] == pytest.approx(expected) and domain["miou"] == pytest.approx(
        expected.mean()
    )


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.full((32, 40, 3), [9, 0, 0]), "colours"),
        (np.zeros((16, 20)), "its size is 20x16"),
        (np.full((32, 40), 3), "id 3"),
    ],
)
def test_a_bad_mask_is_refused_with_its_file_and_the_cause(refused, pixels, cause):
    write_frames("frames")
    Image.fromarray(pixels.astype(np.uint8)).save("frames/day/masks/2.png")
    message = refused(*folder_run())
    assert "masks/2.png" in message and cause in message and not Path("logs").exists()


def test_frames_without_masks_get_them_written(finish):
    write_frames("frames", masks=False)
    run = finish(*folder_run("tent", "CORRUPTION.IMAGE_SIZE", 16))
    written = np.asarray(Image.open(run.folder / "masks/day/3.png"))
    assert run.record["mean_miou"] is None and written.shape == (32, 40) and written.max() <= 2


def test_frames_are_kept_only_when_a_key_asks(finish):
    write_frames("frames")
    assert not list(finish(*folder_run()).folder.rglob("*.png"))
    assert (finish(*folder_run("source", "TEST.KEEP_EXAMPLES", True)).folder / "examples/day.png").exists()


def test_masks_in_another_order_than_the_models_classes_are_refused_until_it_is_stated(finish, refused):
    write_frames("frames")
    for number in range(4):
        frame = torch.tensor(np.array(Image.open(f"frames/day/images/{number}.png"))).permute(2, 0, 1)[None] / 255
        answer = enlarged(segmenter()(frame), (32, 40)).argmax(1)[0].byte().numpy()
        Image.fromarray((answer + 1) % 3).save(f"frames/day/masks/{number}.png")
    assert "another order" in refused(*folder_run())
    assert finish(*folder_run("source", "MASKS.VALUES", "1,2,0")).record["mean_miou"] == 100


def test_a_saved_processors_size_and_reduced_labels_are_followed(finish):
    import transformers

    write_frames("frames")
    torch.manual_seed(0)
    (model := tiny_segformer()).save_pretrained("tiny")
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 96}, do_reduce_labels=True)
    processor.save_pretrained("tiny")
    for number in range(4):
        logits = model(**processor(Image.open(f"frames/day/images/{number}.png"), return_tensors="pt")).logits
        answer = enlarged(logits, (32, 40)).argmax(1)[0].byte().numpy()
        Image.fromarray(answer + 1).save(f"frames/day/masks/{number}.png")
    assert finish(*folder_run("source", "MODEL.MEMBERS", "hf:tiny")).record["mean_error"] < 2


def test_on_acdc_frames_are_halved_without_antialiasing_and_cottas_scales_come_from_the_file(finish, monkeypatch):
    monkeypatch.setattr(ACDC, "shrinks_to", 16)
    write_image(file := Path("data/ACDC/rgb_anon/fog/train/G/a_rgb_anon.png"), size=(64, 32))
    Path("data/ACDC/gt/fog/train/G").mkdir(parents=True)
    frame, model = torch.tensor(np.array(Image.open(file))).permute(2, 0, 1)[None] / 255, segmenter(19)
    views = [enlarged(frame, (round(16 * scale), round(32 * scale))) for scale in np.arange(0.5, 2.1, 0.25)]
    maps = [each for view in views for each in (model(view), model(view.flip(3)).flip(3))]
    answers = {
        "source": enlarged(enlarged(model(views[2]), (16, 32)), (32, 64)),
        "cotta": sum(enlarged(each, (32, 64)).softmax(1) for each in maps),
    }
    for name, scores in answers.items():
        Image.fromarray(scores.argmax(1)[0].byte().numpy()).save("data/ACDC/gt/fog/train/G/a_gt_labelTrainIds.png")
        words = ["MODEL.MEMBERS", "python:helpers:street_segmenter", "CORRUPTION.TYPE", "fog", "CORRUPTION.ROUNDS", 1]
        assert (
            finish("--cfg", f"cfgs/acdc/{name}.yaml", *words, *["COTTA.AP", 1] * (name == "cotta")).record["mean_error"]
            < 1
        )


def test_corrupt_carries_the_masks_along(command):
    write_frames("clean")
    assert command("corrupt", "clean/day", "--out", "frames", "--corruptions", "contrast", "--jobs", 1).status == 0
    assert Path("frames/contrast/masks/1.png").read_bytes() == Path("clean/day/masks/1.png").read_bytes()
    assert command(*folder_run()).status == 0


def test_cityscapes_ids_are_mapped_as_torchvision_has_them():
    from torchvision.datasets import Cityscapes as Theirs

    write_image(Path("Cityscapes/leftImg8bit/val/ulm/a_leftImg8bit.png"), size=(34, 1))
    Path("Cityscapes/gtFine/val/ulm").mkdir(parents=True)
    Image.fromarray(np.arange(34, dtype=np.uint8)[None]).save("Cityscapes/gtFine/val/ulm/a_gtFine_labelIds.png")
    mask = Cityscapes(Request(Path())).domain("val", 0).mask(0, 19)
    assert mask[0].tolist() == [each.train_id for each in Theirs.classes[:34]]


def test_reproduce_acdc_runs_on_mock_files(command):
    import transformers

    for condition in ("fog", "night", "rain", "snow"):
        write_image(Path(f"data/ACDC/rgb_anon/{condition}/train/G/G_frame_1_rgb_anon.png"), size=(64, 32))
        Path(f"data/ACDC/gt/{condition}/train/G").mkdir(parents=True)
        Image.new("L", (64, 32), 3).save(f"data/ACDC/gt/{condition}/train/G/G_frame_1_gt_labelTrainIds.png")
    tiny_segformer(19).save_pretrained("tiny")
    transformers.SegformerImageProcessor().save_pretrained("tiny")
    outcome = command("reproduce", "acdc", "--methods", "source", "MODEL.MEMBERS", "hf:tiny", "CORRUPTION.ROUNDS", 2)
    assert all(text in outcome.out for text in ("mIoU in %", "56.7", "not comparable", "mock files only")), outcome


def test_the_demo_is_reported_tuned_submitted_and_verified_with_higher_as_better(command, finish, demo_cache):
    short = ("CKPT_DIR", demo_cache, "CORRUPTION.NUM_EX", 8, "CORRUPTION.TYPE", "contrast,gaussian_noise")
    source, ours = (finish("--cfg", f"cfgs/demo_segmentation/{name}.yaml", *short) for name in ("source", "clesp_plus"))
    assert ours.record["mean_miou"] > source.record["mean_miou"] + 10
    out = command("report", "logs", "--out", "out").out
    assert (
        f"*{ours.record['mean_miou']:.2f}" in out
        and "by class" in out
        and Path("out/plots/table1_row1_frames.png").exists()
    )
    assert command("submit", "logs", "--out", "a.zip").status == 0 and "% mIoU" in command("verify", "a.zip").out
    np.savez(ours.folder / "predictions.npz", **ours.predictions | {"confusion": source.predictions["confusion"]})
    assert "the matrices give" in command("submit", "logs", "--out", "b.zip").err
    Path("tune.yaml").write_text("CFGS: [cfgs/demo_segmentation/norm_alpha.yaml]\nGRID: {BN.ALPHA: [0, 1]}")
    assert command("tune", "tune.yaml", "--out", "tuned", *short).status == 0
    assert "ALPHA: 1.0" in Path("tuned/norm_alpha.yaml").read_text()


def test_clesp_plus_leaves_clean_frames_alone_and_passes_over_a_failed_member(demo_cache):
    def frames(corruption):
        return torch.tensor(Frames(corruption, 5, held_out=True).pixels[:12]).movedim(3, 1).split(1)

    def last_answer(method, corruption):
        return [method(frame / 255).argmax(1) for frame in frames(corruption)][-1]

    good = demo_member("deep_segmenter", Path(demo_cache) / "demo", None).network
    method = tta_plugins.adapt(good)
    assert torch.equal(last_answer(method, "clean"), last_answer(tta_plugins.adapt(good, "source"), "clean"))
    failed = nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 11, 1))
    nn.init.zeros_(failed[1].weight)
    failed[1].bias.data = 50.0 * torch.eye(11)[3]  # sure of one class everywhere
    alone, both = (last_answer(tta_plugins.adapt(models), "contrast") for models in (good, [good, failed]))
    assert (both == alone).float().mean() > 0.75 and (both == 3).float().mean() < 0.25  # the plain mean is all 3
