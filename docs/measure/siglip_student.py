"""Teaching, in docs/vision-language.md: python -m docs.measure.siglip_student PACS RESNET18.pt DOMAIN..."""

import sys
import time
from pathlib import Path

import timm
import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import tta_plugins
from docs.measure.streams import error, predicted, print_table

TAUGHT, SCORED = 448, 192
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def main(pacs: Path, weights: Path, domains: list[str]) -> None:
    network = timm.create_model("resnet18", num_classes=7, checkpoint_path=str(weights))
    resnet, rows = tta_plugins.Member(network, MEAN, STD), []
    for domain in domains:
        torch.manual_seed(0)
        files = ImageFolder(pacs / domain, v2.Compose([v2.Resize(128), v2.PILToTensor()]))
        drawn = [files[number] for number in torch.randperm(len(files))[: TAUGHT + SCORED]]
        images, labels = torch.stack([image for image, _ in drawn]) / 255, torch.tensor([label for _, label in drawn])
        siglip = tta_plugins.zero_shot("hf:google/siglip-base-patch16-224", files.classes)
        student = tta_plugins.distil(siglip, images[:TAUGHT].split(64), resnet)
        errors, seconds = [], []
        for model in (resnet, tta_plugins.adapt(resnet, "norm"), student, siglip):
            start = time.process_time()
            errors.append(error(predicted(model, images[TAUGHT:]), labels[TAUGHT:]))
            seconds.append(time.process_time() - start)
        rows.append([domain, *(f"{value:.1f}" for value in errors), f"1/{seconds[3] / seconds[2]:.0f}"])
    print_table(["Error (%)", "ResNet-18", "With `norm`", "Distilled", "SigLIP", "Its time, of SigLIP's"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
