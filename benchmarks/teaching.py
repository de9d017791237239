"""What the export of CLESP+ has learned on PACS, with and without an encoder: python -m benchmarks.teaching

It needs the stand-in at ./standin. The method meets 640 images of a domain, and its export answers 320 others.
"""

from pathlib import Path

import pandas as pd
import timm
import torch
from torch import Tensor, nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import tta_plugins

STANDIN = Path("standin")
NORMALISED = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ENCODERS = {"export": None, "export after the encoder": "hf:facebook/dinov2-small"}
MET, LATER = 640, 320


def draw(domain: str) -> tuple[Tensor, Tensor]:
    prepare = v2.Compose([v2.Resize(128), v2.PILToTensor(), v2.ToDtype(torch.float32, True), v2.Normalize(*NORMALISED)])
    folder = ImageFolder(STANDIN / "PACS" / domain, prepare)
    images, labels = zip(*(folder[place] for place in torch.randperm(len(folder))[: MET + LATER]), strict=True)
    return torch.stack(images), torch.tensor(labels)


@torch.no_grad()
def error(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    return 100 * (torch.cat([model(batch).argmax(1) for batch in images.split(64)]) != labels).float().mean().item()


def main() -> None:
    torch.manual_seed(4)
    source = timm.create_model("resnet18", num_classes=7, checkpoint_path=STANDIN / "pacs_members/resnet18.pt").eval()
    errors = {}
    for domain in ("art_painting", "cartoon", "sketch"):
        images, labels = draw(domain)
        models = {"source": source}
        for name, encoder in ENCODERS.items():
            method = tta_plugins.adapt(source, normalised=NORMALISED, encoder=encoder, MIXED_PRECISION=True)
            for batch in images[:MET].split(64):
                method(batch)
            models[name] = method.export()
        errors[domain] = {name: error(model, images[MET:], labels[MET:]) for name, model in models.items()}
    table = pd.DataFrame(errors)
    print(table.assign(mean=table.mean(axis=1)).round(1))


if __name__ == "__main__":
    main()
