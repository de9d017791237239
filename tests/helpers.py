"""Tiny networks and made-up data sets."""

import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from tta_plugins.core.adapter import Adapter, Schedule
from tta_plugins.core.ensemble import PerMember, Unadapted
from tta_plugins.data.digits import as_images

ROOT = Path(__file__).resolve().parents[1]
CIFAR = ("--cfg", "cfgs/cifar10c/source.yaml", "MODEL.MEMBERS", "python:helpers:network", "CORRUPTION.TYPE", "fog")
IMAGENET = ("--cfg", "cfgs/imagenetc/source.yaml", "MODEL.MEMBERS", "python:helpers:thousand", "CORRUPTION.TYPE", "fog")
QUICK = {
    "cotta": {"views": 2},
    "memo": {"views": 2},
    "eata": {"similarity_margin": 0.9},
    "rmt": {"warm_up": 32},
    "adacontrast": {"queue_size": 128},
    "vte": {"views": 4},
    "zero": {"views": 4},
    "foa": {"population": 4},
    "reservoir": {"style_weights": "random", "similarity_margin": 0.9},
    "colearn": {"encoder": nn.Flatten()},
}


def network(classes=10, width=4, norm=nn.BatchNorm2d):
    head = nn.Linear(width * 4, classes)
    nn.init.normal_(head.weight)
    return nn.Sequential(
        nn.Conv2d(3, width, 3, 2, 1), norm(width), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), head
    )


def tiny_vit(classes=10, side=8):
    from timm.models.vision_transformer import VisionTransformer

    vit = VisionTransformer(side, side // 2, num_classes=classes, embed_dim=8, depth=2, num_heads=2)
    for name, weight in vit.named_parameters():
        if "norm" not in name:
            nn.init.normal_(weight, std=0.5)
    return vit.eval()


def hundred():
    return network(100)


def thousand():
    return network(1000)


def three():
    return network(3)


def without_norm():
    return network(norm=nn.Identity)


def members(count=3, **arguments):
    torch.manual_seed(0)
    return [network(width=4 + 2 * number, **arguments).eval() for number in range(count)]


def images(count=32, seed=0, side=8):
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(count, 3, side, side, generator=generator) * torch.rand(count, 3, 1, 1, generator=generator)


def weights(module):
    return deepcopy(module.state_dict())


def unchanged(module, before):
    return all(torch.equal(value, before[name]) for name, value in module.state_dict().items())


def write_cifar(root, classes=10, corruptions=("fog",), rows=50_000):
    """The first 64 images of each severity are random; the rest of each file stays a hole."""
    folder = root / f"CIFAR-{classes}-C"
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "labels.npy", (np.arange(50_000) % classes).astype(np.uint8))
    generator = np.random.default_rng(0)
    for name in corruptions:
        pixels = np.lib.format.open_memmap(folder / f"{name}.npy", "w+", np.uint8, (rows, 32, 32, 3))
        for start in range(0, rows, 10_000):
            pixels[start : start + 64] = generator.integers(256, size=(64, 32, 32, 3))
    return folder


def write_image(path, seed=0, size=(16, 16), mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    Image.fromarray(pixels).convert(mode).save(path)


def python(*words, path=(ROOT, ROOT / "tests"), background=False):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    arguments = [sys.executable, *map(str, words)]
    if background:
        return subprocess.Popen(arguments, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)
    return subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=900)


def any_method(name, device="cpu", **arguments):
    """On tiny members, with what source images it needs, and settings under which it is quick and learns."""
    from tta_plugins.config.registry import method_class
    from tta_plugins.core.ensemble import as_ensemble

    kind, source = method_class(name), images(seed=99).to(device)
    torch.manual_seed(0)
    networks = [tiny_vit(), tiny_vit()] if name == "foa" else members(2)
    source = (source, torch.arange(32, device=device) % 10) if kind.needs_source_labels else source
    offered = {"source": [source], "num_classes": 10}
    return as_ensemble(kind, [net.to(device) for net in networks], QUICK.get(name, {}) | arguments, offered).to(device)


def adapter(method, **schedule):
    ensemble = method if hasattr(method, "members") else PerMember([method])
    scheduled = Adapter(ensemble, Unadapted([]), Schedule(**schedule))
    return lambda batch: scheduled.step(scheduled.admit(batch))


NAMES = ["cat", "dog", "sea_lion"]
NEEDS_TEXT = ("tpt", "tda", "stata")


def save_tiny_clip(folder, kind="clip", side=32):
    """With random weights, and a tokenizer of letters. Returns the model and its processor."""
    import transformers

    letters = [*"abcdefghijklmnopqrstuvwxyz."]
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({word: number for number, word in enumerate(words)}, [])
    sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    text = sizes | dict(vocab_size=56, bos_token_id=54, eos_token_id=55, pad_token_id=55, max_position_embeddings=48)
    towers = dict(text_config=text, vision_config=sizes | dict(image_size=side, patch_size=side // 2))
    torch.manual_seed(0)
    if kind == "clip":
        model = transformers.CLIPModel(transformers.CLIPConfig(projection_dim=12, **towers))
        pictures = transformers.CLIPImageProcessor(size={"shortest_edge": side}, crop_size=side)
    else:
        model = transformers.SiglipModel(transformers.SiglipConfig(**towers))
        pictures = transformers.SiglipImageProcessor(size={"height": side, "width": side})
        model.logit_bias.data.fill_(-3)
    model.logit_scale.data.fill_(3)
    for part in (model, tokenizer, pictures):
        part.save_pretrained(folder)
    return model.eval(), tokenizer, pictures


def save_tiny_encoder(folder):
    import transformers

    sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=16, patch_size=8)
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 16}, crop_size=16).save_pretrained(folder)
    return folder


def interrupt(monkeypatch, after, error=KeyboardInterrupt):
    """Fail once, when the method has seen `after` batches."""
    forward, calls = Adapter.step, []

    def failing(self, images):
        calls.append(len(images))
        if len(calls) == after + 1:
            raise error
        return forward(self, images)

    monkeypatch.setattr(Adapter, "step", failing)
    return calls


class Payload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def first_batch(words, **more):
    from tta_plugins.config.loading import load_config
    from tta_plugins.run.inputs import Inputs

    inputs = Inputs(load_config(words[1], dict(zip(words[2::2], words[3::2], strict=True)), more))
    samples = inputs.samples(inputs.stages[0])
    return next(iter(inputs.batches(samples, 64))), samples.labels


def write_imagenet(count, size=(24, 20)):
    from tta_plugins.data.imagenet import robustbench_list

    paths = [Path("data/ImageNet-C/fog/5", name) for name in robustbench_list()[:count]]
    for number, path in enumerate(paths):
        write_image(path, number, size)
    return paths


def serve(model, batch, size=64):
    with torch.no_grad():
        return torch.cat([model(part) for part in batch.split(size)])


def error(scores, labels):
    return 100 * (scores.argmax(1) != labels).float().mean().item()


def corrupted_digits(corruption, held_out=True):
    found = as_images(corruption, 5, held_out)
    return torch.tensor(found.pixels).permute(0, 3, 1, 2) / 255, torch.tensor(found.labels)


def error_of(model, batch, labels, size=100):
    return error(serve(model, batch, size), labels)


def write_colours(domain="data/day", count=4):
    for name in ("red", "green", "blue"):
        Path(domain, name).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (32, 32 + number), name).save(f"{domain}/{name}/{number}.png")


def segmenter(classes=3, width=4):
    torch.manual_seed(width)
    head = nn.Conv2d(width, classes, 1, bias=False)
    nn.init.normal_(head.weight, std=3)
    return nn.Sequential(nn.Conv2d(3, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), head).eval()


def street_segmenter():
    return segmenter(19)


def write_frames(root, domain="day", count=4, masks=True):
    for number in range(count):
        write_image(Path(root, domain, f"images/{number}.png"), number, (40, 32))
        if masks:
            mask = Image.fromarray(np.random.default_rng(number).choice(np.uint8([0, 1, 2, 255]), (32, 40)))
            if number % 2:
                mask.putpalette(bytes(range(256))[::-1] * 3)
            Path(root, domain, "masks").mkdir(exist_ok=True)
            mask.save(Path(root, domain, f"masks/{number}.png"))
