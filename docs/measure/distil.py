"""The first table in docs/clesp_distil.md: python -m docs.measure.distil PACK STANDIN"""

import sys
from pathlib import Path

import torch

import tta_plugins
from docs.measure.streams import cifar_images, cifar_model, error, predicted, print_table, small_sets

MEMBERS = ("resnet20", "mobilenetv2_x0_5", "shufflenetv2_x0_5")


def main(pack: Path, standin: Path) -> None:
    models, rows = [cifar_model(standin, name) for name in MEMBERS], []
    for corruption, skewed in (("gaussian_noise", False), ("clean", False), ("clean", True)):
        images, labels = cifar_images(standin, corruption, 5)
        order = small_sets(pack).skewed(labels, 10, 0) if skewed else torch.arange(5000)
        taught, scored = order[: len(order) * 4 // 5], order[len(order) * 4 // 5 :]
        torch.manual_seed(0)
        tent, teacher = tta_plugins.adapt(models[0], "tent"), tta_plugins.adapt(models)
        for method in (tent, teacher):
            predicted(method, images[taught], 200)
        students = [tta_plugins.distil(teachers, images[taught].split(64)) for teachers in (models[0], models)]
        compared = (models[0], tent.export(), *students, teacher)
        errors = [error(predicted(model, images[scored], 200), labels[scored]) for model in compared]
        rows.append([corruption + ", skewed" * skewed, *(f"{value:.1f}" for value in errors)])
    print_table(["Error (%)", "Unadapted", "Tent's export", "Self-taught", "Taught by three", "That teacher"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
