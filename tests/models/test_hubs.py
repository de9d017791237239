"""`timm:` and `hf:` members on a folder of images. CI also runs these without RobustBench, with current timm."""

import json
from pathlib import Path

import pytest
import timm
import torch
import transformers
from helpers import write_image
from PIL import Image

from tta_plugins import adapt
from tta_plugins.config.loading import load_config
from tta_plugins.errors import UserError
from tta_plugins.models.huggingface import read_processor
from tta_plugins.run.inputs import Inputs


@pytest.fixture
def photos():
    for number in range(6):
        write_image(Path(f"data/day/{number % 3}/{number}.png"), number, (70, 50))


def tiny_vit():
    sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, patch_size=16)
    return transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, num_labels=3, **sizes)).eval()


PROCESSORS = {
    "squashed": lambda: transformers.ViTImageProcessor(size=32, image_mean=[0.1, 0.2, 0.3], image_std=[0.5, 0.4, 0.3]),
    "cropped by a share": lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875),
    "cropped to a size": lambda: transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32),
    "LeViT's": lambda: transformers.LevitImageProcessor(size={"shortest_edge": 32}, crop_size=32),
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_an_hf_member_gets_what_its_own_processor_would_give_it(photos, name):
    processor, seen = PROCESSORS[name](), []
    for part in (tiny_vit(), processor):
        part.save_pretrained("vit")
    inputs = Inputs(load_config("cfgs/folder/source.yaml", {"MODEL.MEMBERS": "hf:vit", "TEST.SHUFFLE": False}))
    inputs.members[0].network.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    inputs.members[0](next(iter(inputs.batches(inputs.samples(inputs.stages[0]), 1))))
    expected = processor(Image.open("data/day/0/0.png"), return_tensors="pt").pixel_values
    torch.testing.assert_close(seen[0], expected, atol=0.04, rtol=0)  # two levels of 255


def test_hf_members_run_in_a_config_and_in_the_library(photos, finish, refused):
    model = tiny_vit()
    for part, folder in ((model, "vit"), (model.vit, "backbone")):
        part.save_pretrained(folder)
        PROCESSORS["squashed"]().save_pretrained(folder)
    words = ("--cfg", "cfgs/folder/clesp_plus.yaml", "MODEL.MEMBERS")
    run = finish(*words, "hf:vit", "MODEL.SAVE_ADAPTED", True)
    assert "3 of 3 norm layers adapt" in run.log
    assert finish("--cfg", run.folder / "members/day/members.yaml", "MODEL.ADAPTATION", "source").record["domains"]
    assert "no bare backbone" in refused(*words, "hf:backbone")
    method, batch = adapt(model, normalised=(0.5, 0.5)), torch.rand(40, 3, 32, 32) * 2 - 1
    assert method(batch).shape == method.export()(batch).logits.shape == (40, 3)


def test_without_robustbench_what_needs_it_says_so(refused, command, monkeypatch):
    monkeypatch.setattr("tta_plugins.utils.robustbench.has_robustbench", lambda: False)
    assert "pip install robustbench" in refused("--cfg", "cfgs/cifar10c/source.yaml")
    assert "hf:NAME" in command("list").out


def test_perceivers_framing_is_found_and_an_unknown_one_is_named():
    found = read_processor("it", transformers.PerceiverImageProcessor())
    assert (found.side, found.resize_crop.squash, found.resize_crop.kept) == (224, False, 0.875)

    class Mirroring(transformers.ViTImageProcessor):
        def __call__(self, picture, **options):
            return super().__call__(picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT), **options)

    with pytest.raises(UserError, match="not repeated here"):
        read_processor("it", Mirroring())


def test_a_timm_model_as_hf_answers_as_it_does_in_timm(photos, finish):
    model = timm.create_model("resnet10t", num_classes=3).eval()
    timm.models._hub.save_for_hf(model, Path("net").absolute(), safe_serialization=True)
    saved = json.loads(Path("net/config.json").read_text())
    saved.pop("model_args", None)  # newer timm repeats num_classes there, which transformers cannot load
    Path("net/config.json").write_text(json.dumps(saved))
    inputs = Inputs(load_config("cfgs/folder/source.yaml", {"MODEL.MEMBERS": "hf:net", "TEST.SHUFFLE": False}))
    batch = next(iter(inputs.batches(inputs.samples(inputs.stages[0]), 1)))
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(prepare(Image.open("data/day/0/0.png"))[None])
    torch.testing.assert_close(inputs.members[0](batch), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("folders", [["cat", "great_dane", "zebra"], ["cat", "zebra"]])
def test_folders_are_matched_to_the_names_of_the_outputs(finish, folders):
    model = tiny_vit()
    model.config.id2label = {0: "Zebra", 1: "cat, house cat", 2: "Great Dane"}
    model.classifier.bias.data = torch.tensor([9.0, 0, 0])  # it always says zebra
    for part in (model, PROCESSORS["squashed"]()):
        part.save_pretrained("vit")
    for name in folders:
        write_image(Path(f"data/other/{name}/0.png"))
    write_image(Path("data/day/zebra/0.png"))
    run = finish("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", "hf:vit", "CORRUPTION.TYPE", "day")
    assert run.record["mean_error"] == 0 and ",zebra,zebra," in (run.folder / "predictions.csv").read_text()
