import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import write_cifar, write_image
from PIL import Image

from tta_plugins.config.loading import load_config
from tta_plugins.data.dataset import Request
from tta_plugins.data.imagenet import robustbench_list, wordnet_ids
from tta_plugins.data.images import ArrayImages
from tta_plugins.data.registry import DATASETS
from tta_plugins.run.inputs import Inputs

CIFAR = ("--cfg", "cfgs/cifar10c/source.yaml", "MODEL.MEMBERS", "python:helpers:network", "CORRUPTION.TYPE", "fog")
IMAGENET = ("--cfg", "cfgs/imagenetc/source.yaml", "MODEL.MEMBERS", "python:helpers:thousand", "CORRUPTION.TYPE", "fog")
FOLDER = ("--cfg", "cfgs/folder/clesp_plus.yaml", "MODEL.MEMBERS", "[python:helpers:three,python:helpers:three]")


def first_batch(words, **more):
    inputs = Inputs(load_config(words[1], dict(zip(words[2::2], words[3::2], strict=True)), more))
    samples = inputs.samples(inputs.stages[0].domains)
    return next(iter(inputs.batches(samples, 64))), samples.labels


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


def write_imagenet(count, size=(24, 20)):
    paths = [Path("data/ImageNet-C/fog/5", name) for name in robustbench_list()[:count]]
    for number, path in enumerate(paths):
        write_image(path, number, size)
    return paths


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


@pytest.fixture
def own_images():
    write_image(Path("data/day/cat/1.PNG"), 1, (20, 16), "RGBA")
    write_image(Path("data/day/dog/2.JPG"), 2, (9, 30), "L")
    write_image(Path("data/day/emu/3.png"), 3, (20, 16), "P")
    write_image(Path("data/night/emu/4.png"), 4)
    write_image(Path("data/wild/=1+1.png"), 5)
    for stray in ("day/cat/._1.PNG", "day/cat/notes.txt", "day/.DS_Store", "day/.ipynb_checkpoints/x.png", "README"):
        Path("data", stray).parent.mkdir(exist_ok=True)
        Path("data", stray).write_text("not an image")


def test_a_folder_of_ones_own(own_images, finish):
    run = finish(*FOLDER)
    with (run.folder / "predictions.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["domain"], row["image"]))
    assert [(row["image"], row["label"]) for row in rows] == [
        ("cat/1.PNG", "cat"),
        ("dog/2.JPG", "dog"),
        ("emu/3.png", "emu"),
        ("emu/4.png", "emu"),
        ("'=1+1.png", ""),
    ]
    assert all(row["class"] == ["cat", "dog", "emu"][int(row["prediction"])] for row in rows)
    day, night, wild = (domain["error"] for domain in run.record["domains"])
    assert wild is None and run.record["mean_error"] == pytest.approx((day + night) / 2)


def test_a_domain_alone_keeps_the_class_order_of_all(own_images, finish):
    assert finish(*FOLDER, "CORRUPTION.TYPE", "Night").predictions["label"].tolist() == [2]
    words = ("CORRUPTION.TYPE", "night", "CORRUPTION.CLASSES", "[emu,cat,dog]")
    assert finish(*FOLDER, *words).predictions["label"].tolist() == [0]


def test_an_ambiguous_folder_is_refused(own_images, refused):
    assert "'emu'" in refused(*FOLDER, "CORRUPTION.CLASSES", "[cat,dog,fox]")
    write_image(Path("data/day/loose.png"))
    assert "both class folders and images" in refused(*FOLDER)


def test_images_that_sort_by_class_get_a_warning(finish):
    for number in range(30):
        write_image(Path(f"data/day/{number // 10}/{number:02}.png"), number)
    assert "sorted by label" in finish(*FOLDER, "TEST.SHUFFLE", False).record["warnings"][0]


def test_a_changed_image_is_not_answered_with_the_old_result(own_images, finish, refused):
    finish(*FOLDER)
    write_image(Path("data/day/emu/3.png"), 9, (40, 40))
    assert "other weights or images" in refused(*FOLDER)


def test_the_official_label_order_is_recognised(finish):
    folder = write_cifar(Path("data"))
    np.save(folder / "labels.npy", np.resize([3, 8, 8, 0, 6], 50_000))
    assert finish(*CIFAR, "CORRUPTION.NUM_EX", 8).record["stream"]["official_data"]


def test_a_run_resumes_once_an_unreadable_image_is_mended(own_images, finish, refused):
    Path("data/night/emu/4.png").write_text("damaged")
    assert "night/emu/4.png" in refused(*FOLDER)
    write_image(Path("data/night/emu/4.png"))
    assert "Resuming after 1 finished" in finish(*FOLDER).log


@pytest.mark.parametrize("kind", [kind for kind in DATASETS.values() if kind.classes and not kind.segments])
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
