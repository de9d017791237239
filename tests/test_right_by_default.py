"""Inputs that must give the right result or be refused, where a wrong one would be easy."""

import csv
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import NAMES, images, members, network, save_tiny_clip, unchanged, weights, write_image
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from tta_plugins.run.scoring import Scorer, summarise

from tta_plugins import UserError, adapt, distil, zero_shot
from tta_plugins.config.loading import load_config
from tta_plugins.core.norm import below_top_layers
from tta_plugins.data.batches import Samples
from tta_plugins.data.digits import digits
from tta_plugins.data.images import IMAGENET_CROP, ArrayImages, FileImages, fit_photo
from tta_plugins.data.listing import list_unlabelled
from tta_plugins.metrics.health import require_class_order
from tta_plugins.models.demo import demo_member
from tta_plugins.models.member import Member
from tta_plugins.models.zero_shot import names_of, prompts_of, readable
from tta_plugins.run import loop


@pytest.fixture
def model(demo_cache):
    return demo_member("deep", demo_cache / "demo", None).network


def error(model, batch, labels):
    with torch.no_grad():
        return 100 * (model(batch).argmax(1) != labels).float().mean().item()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["clesp_plus", "norm"])
def test_blank_frames_at_the_end_spoil_neither_the_export_nor_compare(model, name):
    clean, labels = digits(held_out=True)
    faded, errors = 0.4 + 0.15 * clean, []
    for tail in ([], [torch.zeros(32, 3, 16, 16)]):
        method = adapt(model, name)
        for batch in (*faded[:512].split(32), *tail):
            method(batch)
        compared = method.compare(faded[512:640], labels[512:640])["error"]
        errors.append([error(method.export(), faded[512:], labels[512:]), compared])
    assert errors[1] == pytest.approx(errors[0], abs=4) and max(errors[1]) < error(model, faded, labels) / 2


@pytest.mark.filterwarnings("ignore")
def test_an_export_that_is_seen_to_be_worse_is_refused(model):
    clean, labels = digits(held_out=True)
    method = adapt(model, "norm")
    for batch in clean[labels < 2].repeat(3, 1, 1, 1).split(64):
        method(batch)
    with pytest.raises(UserError, match="worse than the unadapted"):
        method.export()


@pytest.mark.parametrize(("name", "exported_as"), [("lame", "source"), ("source", "source"), ("tent", "adapted")])
def test_an_export_says_what_it_is(model, name, exported_as):
    method = adapt(model, name)
    method(0.4 + 0.15 * digits(held_out=True)[0][:200])
    plain = method.export()
    assert (plain.exported_as, unchanged(plain, weights(model))) == (exported_as, exported_as == "source")


def test_roid_keeps_the_scale_of_the_logits():
    corrected, plain = (adapt(members(1), "roid", prior_correction=flag)(images()) for flag in (True, False))
    assert (corrected / plain).mean().item() == pytest.approx(1, abs=1e-4)


def test_a_cached_attention_bias_is_computed_anew():
    from timm.models.levit import Levit

    levit = Levit(img_size=32, num_classes=5, embed_dim=(16, 32), key_dim=8, depth=(1, 1), num_heads=(2, 2)).eval()
    method = adapt(levit, "memo", views=2)
    assert all(method(images(2, seed, side=32)).isfinite().all() for seed in range(2))


def test_distil_takes_a_loader_of_dicts_without_a_length(model):
    clean, labels = digits(held_out=True)

    class Shards(IterableDataset):
        def __iter__(self):
            return ({"pixel_values": 0.4 + 0.15 * image, "label": 0} for image in clean)

    student = distil(model, DataLoader(Shards(), batch_size=50), epochs=2)
    assert error(student, 0.4 + 0.15 * clean, labels) < 20


def read(path):
    return FileImages(Path(), [path], [0])[0]


def test_images_are_read_as_a_viewer_shows_them():
    ink = np.zeros((16, 16, 4), np.uint8)
    ink[:8, :, 3] = 255
    Image.fromarray(ink).save("ink.png")
    Image.new("RGB", (16, 16), (200, 30, 30)).save("red.heic", quality=100)
    assert read("ink.png")[[0, 15], 0, 0].tolist() == [0, 255]
    assert list_unlabelled(Path()).names == ["ink.png", "red.heic"]
    np.testing.assert_allclose(read("red.heic")[0, 0], [200, 30, 30], atol=4)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.dstack([np.full((4, 4), 255, np.uint8)] * 3 + [np.eye(4, dtype=np.uint8) * 255]), "transparent"),
        (np.eye(4, dtype=np.uint16) * 4095, "12 of its 16 bits"),
    ],
)
def test_an_image_that_would_be_blank_is_refused_by_name(pixels, cause):
    Image.fromarray(pixels).save("scan.png")
    with pytest.raises(UserError, match=f"scan.png.*{cause}"):
        read("scan.png")


def test_a_picture_of_an_unreadable_format_is_not_passed_over():
    Path("IMG_1.CR2").write_bytes(b"raw")
    with pytest.raises(UserError, match="IMG_1.CR2"):
        list_unlabelled(Path())


def test_the_check_of_the_class_order_scales_to_many_classes():
    labels = np.arange(400_000) // 4
    require_class_order("here", labels, labels, "")
    with pytest.raises(UserError, match="Label 0 is mostly predicted as 1"):
        require_class_order("here", (labels + 1) % 100_000, labels, "")


@pytest.mark.parametrize(
    ("given", "classes", "names"),
    [
        (["n00000002 dog", "n00000001 cat", "n00000003 owl"], ["n00000001", "n00000002"], ["cat", "dog"]),
        (["1: 'dog',", "0: 'cat',"], ["a", "b"], ["cat", "dog"]),
        (["sea lion", "cat"], ["Cat", "Sea_Lion"], ["cat", "sea lion"]),
    ],
)
def test_class_names_are_matched_to_the_folders(given, classes, names):
    assert readable(names_of({"CLIP.CLASS_NAMES": given, "CORRUPTION.CLASSES": []}, classes)) == names


def test_class_names_that_contradict_the_folders_are_refused():
    with pytest.raises(UserError, match="another order"):
        names_of({"CLIP.CLASS_NAMES": ["dog", "kitten"], "CORRUPTION.CLASSES": []}, ["cat", "dog"])


def test_a_zero_shot_head_keeps_float32_under_mixed_precision():
    save_tiny_clip("clip")
    member, features = zero_shot("hf:clip", [*NAMES, "cat"]), torch.randn(4, 12)
    with torch.autocast("cpu", torch.bfloat16):
        inside = member.head(features)
    assert torch.equal(inside, member.head(features)) and inside.shape == (4, 4)


def test_scores_of_unknown_classes_keep_their_ranking_or_are_left_out():
    labels = np.r_[np.zeros(50, int), np.full(50, -2)]
    margins = 30 + torch.randn(100, generator=torch.Generator().manual_seed(0)) + torch.tensor(labels == 0)
    logits = torch.stack([margins, 0 * margins], 1)[None]  # every probability rounds to 1
    scorer = Scorer(Samples.of(ArrayImages(np.zeros((100, 1, 1), np.uint8), labels), np.arange(100)), "mean_logit")
    scorer.add(logits.log_softmax(2), images(100))
    scores = summarise(scorer.columns(), "mean_logit")["scores"]
    assert "auroc" not in scores and "fpr95" not in scores
    assert scores["auroc_confidence"] == pytest.approx(100 * roc_auc_score(labels == 0, margins))


@pytest.mark.parametrize(("kind", "trained"), [("DeiT", 18), ("Beit", 18), ("Dinov2", 18), ("ResNet", 12)])
def test_sar_leaves_the_top_layers_of_transformers_models_alone(kind, trained):
    import transformers

    sizes = dict(hidden_size=8, num_hidden_layers=12, num_attention_heads=2, intermediate_size=8)
    sizes = dict(embedding_size=4, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4) if kind == "ResNet" else sizes
    classifier = getattr(transformers, f"{kind}ForImageClassification")(getattr(transformers, f"{kind}Config")(**sizes))
    assert len(below_top_layers(Member(classifier))) == 2 * (trained + (kind == "ResNet"))


CIFAR = {"OPTIM.METHOD": "Adam", "OPTIM.LR": 1e-3}
IMAGENET = {"OPTIM.METHOD": "SGD", "OPTIM.LR": 2.5e-4}
# From the files of Marsden and Döbler's framework for CIFAR-10-C and ImageNet-C, and from UniEnt's code.
SOURCES = {
    "tent": (CIFAR, IMAGENET),
    "roid": (CIFAR, IMAGENET),
    "cmf": (CIFAR, IMAGENET),
    "deyo": (CIFAR, IMAGENET),
    "adacontrast": ({"OPTIM.METHOD": "SGD", "OPTIM.LR": 2e-4, "OPTIM.WD": 1e-4},) * 2,
    "eata": ({"EATA.D_MARGIN": 0.4, "EATA.FISHER_ALPHA": 1}, {"EATA.D_MARGIN": 0.05, "EATA.FISHER_ALPHA": 2000}),
    "eta": (CIFAR | {"EATA.D_MARGIN": 0.4}, IMAGENET | {"EATA.D_MARGIN": 0.05, "EATA.FISHER_ALPHA": 0}),
    "rdumb": (CIFAR | {"MODEL.RESET_AFTER_NUM_UPDATES": 1000}, IMAGENET | {"EATA.D_MARGIN": 0.05}),
    "cotta": (CIFAR | {"COTTA.RST": 0.01}, {"OPTIM.LR": 0.01, "COTTA.RST": 0.001, "COTTA.AP": 0.1}),
    "sar": ({"OPTIM.METHOD": "SGD", "OPTIM.LR": 1e-3}, IMAGENET),
    "rotta": (CIFAR, CIFAR),
    "rpl": (CIFAR, {"OPTIM.LR": 5e-4}),
    "rmt": (CIFAR, {"OPTIM.LR": 0.01}),
    "santa": (CIFAR, {"OPTIM.LR": 0.01}),
    "memo": ({"OPTIM.LR": 5e-3, "TEST.N_AUGMENTATIONS": 32}, {"OPTIM.LR": 2.5e-4, "TEST.N_AUGMENTATIONS": 64}),
    "unient": (CIFAR, {"OPTIM.METHOD": "SGD", "OPTIM.LR": 1e-3, "OPTIM.NESTEROV": False}),
    "vte": ({"CLIP.PROMPT_MODE": "ensemble"},) * 2,
    "tpt": ({"OPTIM.METHOD": "AdamW", "OPTIM.LR": 5e-3},) * 2,
}
LIKE_IMAGENET = (
    "imagenetc imagenetc_vit imagenetr imageneta imagenetv2 imagenetsketch domainnet126 imagenet_clip zero_shot"
)
EXCEPTIONS = {
    ("imagenetc_vit", "tent"): {"OPTIM.LR": 1e-3},
    **{("domainnet126", name): {"EATA.D_MARGIN": 0.1} for name in ("eata", "eta", "rdumb")},
    **{("cifar100c", name): {"EATA.D_MARGIN": 0.1} for name in ("eata", "eta")},
}


@pytest.mark.parametrize("folder", ["cifar10c", "cifar100c", *LIKE_IMAGENET.split()])
def test_every_shipped_baseline_has_its_sources_values(folder):
    for method, both in SOURCES.items():
        wanted = both["cifar" not in folder] | EXCEPTIONS.get((folder, method), {})
        values = load_config(f"cfgs/{folder}/{method}.yaml").values
        assert {key: values[key] for key in wanted} == wanted, method


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"CLIP.PROMPT_MODE": "ensemble"}, "TPT.CTX_INIT"),
        ({"MODEL.ARCH": "RN50", "MODEL.USE_CLIP": "1", "MODEL.CKPT_PATH": "a"}, "CoOp"),
    ],
)
def test_tpt_refuses_prompts_that_it_would_not_use(keys, cause):
    with pytest.raises(UserError, match=cause):
        load_config("cfgs/imagenet_clip/tpt.yaml", keys)


def test_under_a_time_limit_cottas_student_answers_the_skipped_batches():
    method = adapt(members(1), "cotta", views=2, lr=0.1)
    method(images())
    torch.testing.assert_close(method.logits(images(), plain=True)[0], method.method.methods[0].model(images()))


@pytest.mark.parametrize(
    "words", [("roid",), ("clesp_plus", "TEST.BATCH_SIZE", 20), ("rotta", "SETTING", "mixed_domains")]
)
def test_a_run_resumes_within_a_domain_without_keeping_images(demo, finish, command, monkeypatch, words):
    words = demo(words[0], "TEST.BATCH_SIZE", 50, "MODEL.MEMBERS", "demo:deep", *words[1:])
    whole, answer, calls = finish(*words, "SAVE_DIR", "whole"), loop.OnlineLoop._answer, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) in (4, 8):
            raise KeyboardInterrupt
        return answer(*arguments)

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop.OnlineLoop, "_answer", interrupted)
    assert [command(*words).status for _ in range(2)] == [130, 130]
    saved = torch.utils._pytree.tree_leaves(torch.load(next(Path("logs").glob("*/checkpoint.pt"))))
    assert not any(
        torch.is_tensor(each) and each.shape[-3:] == (3, 16, 16) and each.dim() == 3 and each.max() <= 1
        for each in saved
    )
    resumed = finish(*words)
    assert resumed.predicts_as(whole) and resumed.record["domains"] == whole.record["domains"]
    assert (resumed.folder / "values.csv").read_text() == (whole.folder / "values.csv").read_text()
    assert len(calls) == 2 + len(whole.predictions["label"]) // whole.record["batch_size"]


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
    assert error(torch.load("plain.pt", weights_only=False), 0.4 + 0.15 * clean, labels) < 15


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


def save_open_clip(name, text=None, **more):
    import open_clip

    vision = dict(image_size=16, layers=1, width=16, head_width=8, patch_size=8) | more.pop("vision", {})
    text = dict(context_length=16, width=8, heads=2, layers=1) | (text or {})
    Path(f"{name}.json").write_text(json.dumps(dict(embed_dim=8, vision_cfg=vision, text_cfg=text, **more)))
    open_clip.add_model_config(Path(f"{name}.json").resolve())
    torch.save({"state_dict": open_clip.create_model(name).state_dict(), "lr": np.float64(0.1)}, "epoch.pt")
    return f"open_clip:{name}:epoch.pt"


def test_an_open_clip_file_gets_the_config_beside_it():
    Path("open_clip_config.json").write_text(json.dumps({"preprocess_cfg": {"mean": [0, 0, 0], "std": [1, 1, 1]}}))
    assert zero_shot(save_open_clip("tiny-beside"), NAMES).mean.flatten().tolist() == [0, 0, 0]


def test_open_clip_models_run_with_a_tokenizer_of_transformers_and_as_coca():
    save_tiny_clip("clip")
    assert zero_shot(save_open_clip("tiny-hf", {"hf_tokenizer_name": "clip"}), NAMES)(images(2)).shape == (2, 3)
    captions = dict(context_length=16, width=8, heads=2, layers=1)
    towers = dict(text={"output_tokens": True, "embed_cls": True}, vision={"output_tokens": True}, custom_text=True)
    assert zero_shot(save_open_clip("tiny-coca", multimodal_cfg=captions, **towers), NAMES)(images(2)).shape == (2, 3)


def test_crops_are_of_the_image_that_source_gets():
    picture = Image.new("RGB", (30, 20))
    picture.getexif()[0x0112] = 6  # to be turned
    picture.save("a.jpg", exif=picture.getexif())
    published, own = (
        FileImages(Path(), ["a.jpg"], [0], fit=partial(fit, (8, 8))) for fit in (IMAGENET_CROP.apply, fit_photo)
    )
    assert (published.uncropped(0)[0].shape, own.uncropped(0)[0].shape) == ((20, 30, 3), (30, 20, 3))


def test_marsdens_prompt_ensemble_on_cifar_is_refused():
    with pytest.raises(UserError, match="18 templates"):
        prompts_of({"PEER": "marsden", "CORRUPTION.DATASET": "cifar10c", "CLIP.PROMPT_MODE": "ensemble"})


class Scores(nn.Sequential):
    def forward(self, batch):
        return (0.01 * super().forward(batch)).sigmoid().flatten(1)


@pytest.mark.parametrize("model", [nn.Sequential(network(), nn.Sigmoid()), Scores(network())])
def test_sigmoid_scores_are_refused(model):
    with pytest.raises(UserError, match="sigmoid"):
        adapt(model)(images())
