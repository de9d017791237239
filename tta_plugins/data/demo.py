"""The demo's data set: scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998), corrupted with torchvision."""

from typing import ClassVar

from tta_plugins.data.dataset import Dataset
from tta_plugins.data.images import Images
from tta_plugins.names import CLEAN

_IN_PLACE = ("gaussian_noise", "gaussian_blur", "brightness", "contrast")  # they move no pixel


class Demo(Dataset):
    name, title = "demo", "Demo digits"
    corruptions: ClassVar[tuple[str, ...]] = (*_IN_PLACE, "elastic_transform", "pixelate")
    severities = (1, 2, 3, 4, 5)
    classes, images, side = 10, 800, 16
    class_names = list("0123456789")
    same_labels_throughout = True
    caveat = "A demo on small digits: not a benchmark result."

    def corrupted(self, name: str, severity: int, held_out: bool = True) -> Images:
        from tta_plugins.data.digits import as_images

        return as_images(name, severity, held_out)

    def clean(self) -> Images:
        return self.corrupted(CLEAN, 0)

    def source(self) -> Images:
        return self.corrupted(CLEAN, 0, held_out=False)


class SegmentationDemo(Demo):
    """Four digits to a frame. A pixel's class is the digit whose ink it is, or the background."""

    name, title = "demo_segmentation", "Demo digit frames"
    task = "segmentation"
    corruptions = _IN_PLACE
    classes, images, side = 11, 200, 32
    class_names = [*Demo.class_names, "background"]

    def corrupted(self, name: str, severity: int, held_out: bool = True) -> Images:
        from tta_plugins.data.digits import Frames

        return Frames(name, severity, held_out)
