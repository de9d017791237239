import json
import re
from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
from helpers import NAMES, ROOT, images, members, save_tiny_clip, write_image
from PIL import Image
from torch.nn import functional as F
from torchvision.transforms.functional import to_tensor

from tta_plugins import UserError, adapt, zero_shot
from tta_plugins.config.loading import load_config
from tta_plugins.models.zero_shot import ensemble, names_of, prompts_of, readable
from tta_plugins.run.inputs import Inputs

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably")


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


def test_marsdens_prompt_ensemble_on_cifar_is_refused():
    with pytest.raises(UserError, match="18 templates"):
        prompts_of({"PEER": "marsden", "CORRUPTION.DATASET": "cifar10c", "CLIP.PROMPT_MODE": "ensemble"})


SENTENCES = ["a photo of a cat.", "a photo of a dog.", "a photo of a sea lion."]
CLIP = ("MODEL.MEMBERS", "hf:clip")


def photo():
    pixels = np.random.default_rng(0).integers(256, size=(5, 8, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((80, 48), Image.Resampling.BILINEAR)


def write_folders(names=NAMES):
    for number in range(2 * len(names)):
        write_image(Path(f"data/day/{names[number % len(names)]}/{number}.png"), number, (48, 40))


@pytest.mark.parametrize(("kind", "padding"), [("clip", "longest"), ("siglip", "max_length")])
def test_the_logits_are_those_of_transformers(kind, padding):
    model, tokenizer, processor = save_tiny_clip("net", kind)
    pixels = processor(photo(), return_tensors="pt").pixel_values
    tokens = tokenizer(SENTENCES, padding=padding, max_length=48, return_tensors="pt").input_ids
    expected, member = model(tokens, pixels).logits_per_image, zero_shot("hf:net", NAMES)
    torch.testing.assert_close(member(pixels * member.std + member.mean), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(member(to_tensor(photo())[None]), expected, atol=0.05, rtol=0)


@pytest.fixture
def tiny_open_clip():
    vision = dict(image_size=32, layers=1, width=16, head_width=8, patch_size=16)
    text = dict(context_length=16, vocab_size=49408, width=8, heads=2, layers=1)
    Path("Tiny.json").write_text(json.dumps(dict(embed_dim=12, vision_cfg=vision, text_cfg=text)))
    open_clip.add_model_config(Path("Tiny.json").absolute())
    model, _, prepare = open_clip.create_model_and_transforms("Tiny")
    torch.save(model.state_dict(), "tiny.pt")
    yield model.eval(), prepare
    open_clip.factory._MODEL_CONFIG_PATHS.pop()


def test_an_ensemble_of_prompts_gives_what_open_clips_own_classifier_does(tiny_open_clip):
    model, prepare = tiny_open_clip
    names, templates = ["cat", "dog", "sea lion"], open_clip.SIMPLE_IMAGENET_TEMPLATES
    head = open_clip.build_zero_shot_classifier(model, open_clip.get_tokenizer("Tiny"), names, templates)
    pixels, member = prepare(photo())[None], zero_shot("open_clip:Tiny:tiny.pt", NAMES, "seven")
    expected = model.logit_scale.exp() * model.encode_image(pixels, normalize=True) @ head
    torch.testing.assert_close(member(pixels * member.std + member.mean), expected, atol=1e-4, rtol=0)
    assert len(ensemble("ensemble")) == 80


@pytest.mark.parametrize("method", ["tpt", "vte", "tent"])
def test_a_config_in_the_peers_spelling_runs(tiny_open_clip, finish, method):
    write_folders()
    Path("theirs.yaml").write_text(f"""
CORRUPTION: {{DATASET: folder}}
MODEL: {{ADAPTATION: {method}, ARCH: Tiny, WEIGHTS: tiny.pt, USE_CLIP: True, EPISODIC: True}}
OPTIM: {{LR: 0.005, METHOD: AdamW, STEPS: 1, BETA: 0.9, WD: 0.01}}
TEST: {{BATCH_SIZE: 1, N_AUGMENTATIONS: 10}}
CLIP: {{PRECISION: "fp32", FREEZE_TEXT_ENCODER: True}}
""")
    run = finish("--cfg", "theirs.yaml", *(("CLIP.PROMPT_TEMPLATE", "['depiction of a {}.']") * (method != "tpt")))
    assert run.record["members"][0]["name"] == "open_clip:Tiny:tiny.pt"
    assert run.record["passes"]["forward"] == (2 if method == "tent" else 10)


def test_the_callers_autocast_leaves_the_text_features_alone():
    save_tiny_clip("clip")
    with torch.autocast("cpu", torch.bfloat16):
        member = zero_shot("hf:clip", NAMES)
    assert member(images()).equal(zero_shot("hf:clip", NAMES)(images()))


def test_imagenets_ids_become_words():
    assert readable(["n01443537", "n01440764"]) == ["goldfish", "tench"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hf:clip", "cat"), "list of two names"),
        (("hf:clip", ["0", "1"]), "needs their names"),
        (("hf:clip", NAMES, "a photo"), "has no {}"),
        (("hf:clip", NAMES, {"cat": ["a cat"]}), "none for 'dog'"),
        (("timm:resnet18", NAMES), "hf:NAME or open_clip"),
        (("open_clip:ViT-B-16", NAMES), "Name the weights"),
    ],
)
def test_mistakes_are_named(arguments, message):
    save_tiny_clip("clip")
    with pytest.raises(UserError, match=message):
        zero_shot(*arguments)


def test_prompts_decide_which_runs_share_a_table(finish, command):
    save_tiny_clip("clip")
    write_folders()
    Path("own.json").write_text(json.dumps({name: [f"look, a {name}"] for name in NAMES}))
    words = ("--cfg", "cfgs/zero_shot/source.yaml", *CLIP)
    finish(*words)
    finish("--cfg", "cfgs/zero_shot/zero.yaml", *CLIP, "TEST.N_AUGMENTATIONS", 4)
    finish(*words, "CLIP.PROMPT_TEMPLATE", "art, or a sketch, of a {}")
    finish(*words, "CLIP.PROMPT_MODE", "cupl", "CLIP.PROMPT_PATH", "own.json")
    assert command("report", "logs").out.count("the runs differ in prompts") == 2
    assert command("submit", "logs", "--out", "a.zip").status == command("verify", "a.zip").status == 0


@pytest.mark.filterwarnings("ignore:The class folders are numbered")
def test_numbered_folders_need_names_in_the_order_of_their_numbers(refused):
    save_tiny_clip("clip")
    write_folders(["1", "2", "10"])
    assert "CLIP.CLASS_NAMES" in refused("--cfg", "cfgs/zero_shot/source.yaml", *CLIP)
    keys = {"MODEL.MEMBERS": "hf:clip", "CLIP.CLASS_NAMES": "one,two,ten"}
    inputs = Inputs(load_config("cfgs/zero_shot/source.yaml", keys))
    named = dict(zip(inputs.dataset.class_names, inputs.members[0].network.names, strict=True))
    assert named == {"1": "one", "2": "two", "10": "ten"}


def test_beside_an_imagenet_model_it_learns_of_all_thousand_classes():
    save_tiny_clip("clip")
    write_folders(["n01443537", "n01440764"])
    inputs = Inputs(load_config("cfgs/zero_shot/source.yaml", {"MODEL.MEMBERS": "hf:clip,python:helpers:thousand"}))
    assert inputs.classes == 1000 and inputs.members[0].network.names[:2] == ["tench", "goldfish"]


@pytest.mark.parametrize("name", ["clesp_plus", "clesp", "coca", "cotta", "roid", "lame", "neo", "sar", "unient"])
def test_the_other_methods_run_on_it_beside_a_convolutional_network(finish, name):
    save_tiny_clip("clip")
    write_folders()
    words = ("MODEL.MEMBERS", "hf:clip,python:helpers:three", "TEST.N_AUGMENTATIONS", 2, "MODEL.SAVE_ADAPTED", True)
    run = finish("--cfg", f"cfgs/zero_shot/{name}.yaml", *words)
    saved = finish("--cfg", run.folder / "members/day/members.yaml", "MODEL.ADAPTATION", "source", "DESC", "saved")
    assert saved.record["inputs"]["prompts"] == run.record["inputs"]["prompts"]


def test_it_takes_normalised_batches_beside_a_model_that_needs_them():
    save_tiny_clip("clip")
    member, (plain,), batch = zero_shot("hf:clip", NAMES), members(1, classes=3), images(side=32)
    method, normalised = adapt([member, plain], "source", normalised=(0.4, 0.2)), (batch - 0.4) / 0.2
    expected = (member(batch) + plain(normalised)) / 2
    torch.testing.assert_close(method(normalised), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(method.export()(normalised), expected, atol=1e-4, rtol=0)


def test_no_method_trains_the_text_features():
    save_tiny_clip("clip")
    member = zero_shot("hf:clip", NAMES)
    method = adapt(member, "cotta", views=2, lr=0.1)
    method(images(8))
    assert F.mse_loss(method.export().network.text_features, member.network.text_features) == 0


@pytest.mark.filterwarnings("ignore:On . held-out|On .. held-out")
def test_the_how_to_gives_an_ordinary_small_model(monkeypatch):
    def tiny_resnet(name, pretrained, num_classes):
        model = create_model("resnet10t", num_classes=num_classes, channels=(4, 4, 4, 4), stem_width=8)
        model.pretrained_cfg["input_size"] = (3, 32, 32)
        return model

    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", tiny_resnet)
    save_tiny_clip("google/siglip-base-patch16-224", "siglip")
    for number in range(64):
        write_image(Path(f"photos/{number}.png"), number)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/howto/small-model.md").read_text(), re.DOTALL)[1], {})
    assert b"tta_plugins" not in Path("small.pt").read_bytes()
    assert torch.load("small.pt", weights_only=False)(images(1, side=32)).shape == (1, 7)
