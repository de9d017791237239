"""The demo's data set: scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998), corrupted with torchvision."""

from tta_plugins.data.dataset import Dataset
from tta_plugins.data.images import Images
from tta_plugins.names import CLEAN


class Demo(Dataset):
    name, title = "demo", "Demo digits"
    corruptions = ("gaussian_noise", "gaussian_blur", "brightness", "contrast", "elastic_transform", "pixelate")
    severities = (1, 2, 3, 4, 5)
    classes, images, side = 10, 800, 16
    same_labels_throughout = True
    caveat = "A demo on small digits: not a benchmark result."

    @property
    def class_names(self) -> list[str]:
        return [str(digit) for digit in range(self.classes)]

    def corrupted(self, name: str, severity: int, held_out: bool = True) -> Images:
        from tta_plugins.data.digits import as_images

        return as_images(name, severity, held_out)

    def clean(self) -> Images:
        return self.corrupted(CLEAN, 0)

    def source(self) -> Images:
        return self.corrupted(CLEAN, 0, held_out=False)
