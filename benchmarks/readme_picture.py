"""Draw the README's picture, from the demo's digits: python -m benchmarks.readme_picture"""

from pathlib import Path

import torch
from matplotlib.figure import Figure

import tta_plugins
from tta_plugins.data.digits import as_images
from tta_plugins.models.demo import demo_member

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    model, stream = demo_member("deep", ROOT / "ckpt/demo", None).network, as_images("contrast", 5, held_out=True)
    images, method = torch.tensor(stream.pixels).permute(0, 3, 1, 2) / 255, tta_plugins.adapt(model)
    with torch.no_grad():
        before, after = (torch.cat([each(batch) for batch in images.split(100)]).softmax(1) for each in (model, method))
    labels = torch.tensor(stream.labels)
    shown = int(((before.argmax(1) != labels) & (after.argmax(1) == labels)).nonzero()[0])  # the first that it mends
    figure = Figure(figsize=(6.6, 1.9), layout="constrained")
    picture, *panels = figure.subplots(1, 3, width_ratios=(1, 1.6, 1.6))
    picture.imshow(stream.pixels[shown])
    picture.set(xticks=[], yticks=[])
    picture.set_title(f"A faded {labels[shown]}", fontsize=10)
    for axes, title, probs in zip(panels, ("Before", "After"), (before, after), strict=True):
        axes.bar(range(10), probs[shown], color=["#009e73" if n == labels[shown] else "#999999" for n in range(10)])
        axes.set(xticks=range(10), ylim=(0, 1), ylabel="probability")
        axes.set_title(f"{title} adapting: {probs[shown].argmax()}", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/pictures/before_and_after.png", dpi=110)


if __name__ == "__main__":
    main()
