import re
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import CIFAR, IMAGENET, ROOT, first_batch, write_cifar, write_image, write_imagenet
from PIL import Image

from tta_plugins.data.dataset import Request
from tta_plugins.data.imagenet import wordnet_ids
from tta_plugins.data.images import ArrayImages
from tta_plugins.data.registry import DATASETS


def test_cifar_serves_the_rows_of_its_severity():
    folder = write_cifar(Path("data"))
    batch, labels = first_batch(CIFAR, **{"CORRUPTION.SEVERITY": 3, "CORRUPTION.NUM_EX": 12})
    expected = np.load(folder / "fog.npy", mmap_mode="r")[20_000:20_012].transpose(0, 3, 1, 2) / 255
    np.testing.assert_allclose(batch, expected, atol=1e-7)
    assert labels.tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1]


def test_other_images_than_the_official_ones_are_labelled_as_such(finish):
    write_cifar(Path("data"))
    run = finish(*CIFAR, "CORRUPTION.NUM_EX", 8)
    assert not run.record["stream"]["official_data"] and "not the official CIFAR-10-C" in run.out


@pytest.mark.parametrize("damage", ["short", "truncated", "html", "missing"])
def test_a_damaged_cifar_file_is_named(refused, damage):
    path = write_cifar(Path("data"), rows=10_000 if damage == "short" else 50_000) / "fog.npy"
    if damage == "truncated":
        with path.open("r+b") as file:
            file.truncate(10**6)
    elif damage == "html":
        path.write_text("<html>Not found</html>")
    elif damage == "missing":
        path.unlink()
    assert str(path) in refused(*CIFAR)


def test_clean_dir_follows_the_file_names_across_classes():
    for row in range(20):
        write_image(Path(f"clean/{'jihgfedcba'[row % 10]}/{row:05}.png"), row)
    _, labels = first_batch(CIFAR, **{"CORRUPTION.TYPE": "clean", "CLEAN_DIR": "clean", "CORRUPTION.NUM_EX": 4})
    assert labels.tolist() == [9, 8, 7, 6]


@pytest.mark.parametrize("subset", ["first", "random"])
def test_imagenet_labels_come_from_the_class_map_and_nothing_is_resized(subset):
    paths = write_imagenet(3)
    write_image(Path("data/ImageNet-C/fog/5/a_stray_folder/x.JPEG"))
    batch, labels = first_batch(IMAGENET, **{"CORRUPTION.NUM_EX": 3, "CORRUPTION.SUBSET": subset})
    assert labels.tolist() == [979, 441, 980] == [wordnet_ids().index(path.parent.name) for path in paths]
    np.testing.assert_allclose(batch[1].permute(1, 2, 0), np.asarray(Image.open(paths[1])) / 255, atol=1e-7)


def test_worker_processes_change_nothing_and_name_an_unreadable_image(finish, refused):
    paths = write_imagenet(260, (8, 8))
    words = (*IMAGENET, "CORRUPTION.NUM_EX", 260)
    assert finish(*words).predicts_as(finish(*words, "TEST.NUM_WORKERS", 0, "SAVE_DIR", "alone"))
    paths[200].write_bytes(paths[200].read_bytes()[:100])
    assert f"Cannot read the image {paths[200]}" in refused(*words, "SAVE_DIR", "damaged")


def test_missing_imagenet_files_are_explained(refused):
    message = refused(*IMAGENET)
    assert "zenodo.org" in message and "<corruption>/<severity>/<wnid>" in message
    write_imagenet(3)
    assert "4997 of 5000 images are missing" in refused(*IMAGENET)
    assert "3 images, not 50,000" in refused(*IMAGENET, "CORRUPTION.NUM_EX", -1)


def test_the_official_label_order_is_recognised(finish):
    folder = write_cifar(Path("data"))
    np.save(folder / "labels.npy", np.resize([3, 8, 8, 0, 6], 50_000))
    assert finish(*CIFAR, "CORRUPTION.NUM_EX", 8).record["stream"]["official_data"]


@pytest.mark.parametrize("kind", [kind for kind in DATASETS.values() if kind.classes and kind.task == "classification"])
def test_a_data_set_names_each_of_its_classes(kind):
    names = kind(Request(Path())).class_names
    assert len(names) == kind.classes and names == sorted(
        set(names), key=lambda name: name.lower().replace("cell_", "cell")
    )


def test_a_new_data_set_is_one_class(demo, finish, monkeypatch):
    class TwoDigits(DATASETS["demo"]):
        name, title, severities, classes, class_mask = "twodigits", "Two digits", (), 2, [7, 4]

        def corrupted(self, name, severity):
            whole = super().corrupted("clean", severity)
            kept = np.isin(whole.labels, self.class_mask)
            return ArrayImages(whole.pixels[kept], whole.labels[kept] == 4)

    monkeypatch.setitem(DATASETS, TwoDigits.name, TwoDigits)
    record = finish(*demo("source", "CORRUPTION.DATASET", "two_digits", "CORRUPTION.NUM_EX", 100)).record
    assert record["mean_error"] < 5 and record["domains"][0]["severity"] == 0


@pytest.fixture
def turned(monkeypatch, tmp_path):
    """The how-to's module, and the words of its command."""
    page = (ROOT / "docs/howto/own-dataset.md").read_text()
    Path("turned.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    monkeypatch.syspath_prepend(tmp_path)
    yield re.findall(r"tta-benchmark (.*)", page)[0].split()
    sys.modules.pop("turned", None)


def test_the_how_tos_data_set_runs_and_is_reported_without_its_code(turned, demo_cache, finish, command):
    run = finish(*turned, "CKPT_DIR", demo_cache)
    upright, sideways = run.record["domains"]
    assert upright["samples"] == 1797 and upright["error"] < 20 and sideways["error"] > 60
    Path("turned.py").write_text("1 / 0")
    del sys.modules["turned"]
    assert "python:turned:Turned" in command("report", "logs").out
    assert command("submit", "logs", "--out", "a.zip").status == command("verify", "a.zip").status == 0


@pytest.mark.parametrize(
    ("written", "mistake", "message"),
    [
        ("np.uint8", "np.float32", "must be uint8"),
        ("digits.target", "digits.target + 1", "labels outside 0 to 9"),
        ("digits.target", "digits.target[1:]", "need as many"),
        ("return ArrayImages", "return ", "gives a tuple"),
        ("def corrupted", "def images_of", "does not define corrupted"),
        ("corruptions =", "domains =", "needs `corruptions`"),
        ("(Dataset)", "", "not a subclass"),
    ],
)
def test_mistakes_in_a_data_set_are_named(turned, refused, written, mistake, message):
    Path("turned.py").write_text(Path("turned.py").read_text().replace(written, mistake))
    assert message in refused(*turned)


def test_imagenet_c_as_its_archives_unpack(refused):
    write_imagenet(3)
    Path("data/ImageNet-C/weather").mkdir()
    Path("data/ImageNet-C/fog").rename("data/ImageNet-C/weather/fog")
    assert first_batch(IMAGENET, **{"CORRUPTION.NUM_EX": 3})[1].tolist() == [979, 441, 980]
    assert "DATA_DIR is the folder above" in refused(*IMAGENET, "DATA_DIR", "data/ImageNet-C")
    write_image(Path("data/val/ILSVRC2012_val_00000001.JPEG"))
    assert "unpacks flat" in refused(*IMAGENET, "CORRUPTION.TYPE", "clean")


@pytest.mark.parametrize("data_dir", ["data", "data/CIFAR-10-C/CIFAR-10-C"])
def test_a_misplaced_cifar_c_is_not_downloaded_again(refused, data_dir):
    write_cifar(Path("data/CIFAR-10-C"))
    assert "DATA_DIR is the folder above it" in refused(*CIFAR, "DATA_DIR", data_dir)
