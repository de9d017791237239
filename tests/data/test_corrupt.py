import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import write_image
from PIL import Image

from tta_plugins.data.corrupt import elastic_transform
from tta_plugins.names import CORRUPTIONS, EXTRA_CORRUPTIONS


@pytest.fixture(autouse=True)
def photos(isolated):
    for number, name in enumerate(("cat/a.png", "cat/a.jpg", "dog/trip/b.bmp", "emu/c.png")):
        write_image(Path("photos", name), number, (48, 40))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*.png")}


def test_all_19_make_a_data_set_that_is_the_same_in_parallel_and_after_a_resume(command, finish):
    assert command("corrupt", "photos", "--out", "data", "--jobs", 1).status == 0
    whole = contents("data")
    assert {name.partition("/")[0] for name in whole} == {*CORRUPTIONS, *EXTRA_CORRUPTIONS}
    assert len(set(whole.values())) == 19 * 4
    for name in ("impulse_noise", "glass_blur", "snow/dog"):
        shutil.rmtree(f"data/{name}")
    Path("data/fog/cat/.a.png.7.part").touch()
    assert "Wrote 9 file(s)" in command("corrupt", "photos", "--out", "data", "--jobs", 2).out
    assert contents("data") == whole and not list(Path().rglob("*.part"))
    record = finish("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS", "python:helpers:three").record
    assert [domain["samples"] for domain in record["domains"]] == [4] * 19 and record["warnings"] == []


def test_severities_have_their_published_strength_and_the_seed_counts(command):
    words = ("corrupt", "photos", "--corruptions", "Contrast,clean,shot_noise", "--severities", "1,5", "--jobs", 1)
    for seed in (1, 2):
        assert command(*words, "--out", seed, "--seed", seed).status == 0
    clean, mild, strong = (
        np.asarray(Image.open(f"1/{name}/emu/c.png")) for name in ("clean", "contrast_1", "contrast_5")
    )
    assert np.array_equal(clean, Image.open("photos/emu/c.png"))
    assert [pixels[..., 0].std() / clean[..., 0].std() for pixels in (mild, strong)] == pytest.approx(
        [0.4, 0.05], abs=0.003
    )
    assert contents("1/shot_noise_5") != contents("2/shot_noise_5")


@pytest.mark.parametrize(
    ("flags", "size"), [((), (48, 40)), (("--size", 32), (38, 32)), (("--size", 64, "--crop"), (64, 64))]
)
def test_sizes(command, flags, size):
    command("corrupt", "photos", "--out", "data", "--corruptions", "clean", "--jobs", 1, *flags)
    assert Image.open("data/clean/emu/c.png").size == size


def test_mistakes_are_named_and_nothing_is_mixed(command, refused):
    words = ("corrupt", "photos", "--corruptions", "clean", "--jobs", 1, "--out")
    assert command(*words, "data").status == 0
    assert "another seed" in refused(*words, "data", "--seed", 2)
    assert "another severity" in refused(*words, "data", "--severities", 3)
    assert "Unknown severity '6'" in refused(*words, "other", "--severities", 6)
    assert "is inside photos" in refused(*words, "photos/out") and "not empty" in refused(*words, ".")
    write_image(Path("photos/emu/c.png"), size=(20, 20))
    assert "smaller than the 32" in refused(*words, "other")
    write_image(Path("photos/emu/c.png"), 9, (48, 40))
    assert "another emu/c.png" in refused(*words, "data")


def test_each_random_crop_is_its_own_image_and_the_same_in_every_domain(command, refused):
    words = ("corrupt", "photos", "--out", "data", "--size", 32, "--corruptions", "clean,contrast", "--jobs", 1)
    assert "Wrote 24 file(s)" in command(*words, "--crops", 3).out and len(set(contents("data").values())) == 24
    clean, faint = (np.asarray(Image.open(f"data/{name}/emu/c_crop2.png")) for name in ("clean", "contrast"))
    assert clean.shape == (32, 32, 3) and np.corrcoef(clean[..., 0].ravel(), faint[..., 0].ravel())[0, 1] > 0.95
    assert "another crops" in refused(*words, "--crops", 2) and "at most 100" in refused(*words, "--crops", 101)


def test_the_jpeg_step_has_imagenet_cs_quality(command):
    command("corrupt", "photos", "--out", "data", "--corruptions", "clean", "--jobs", 1, "--jpeg")
    Image.open("photos/emu/c.png").save("expected.jpg", quality=85)
    assert np.array_equal(Image.open("data/clean/emu/c.png"), Image.open("expected.jpg"))


@pytest.mark.parametrize(("severity", "least", "most"), [(1, 14, 28), (3, 2, 6)])
def test_the_elastic_transform_moves_pixels_as_far_as_imagenet_cs(severity, least, most):
    """Its affine part alone moves three points by up to 24.4 pixels along each axis at severity 1, and 4.9 at 3."""
    places = np.stack([*np.indices((224, 224)), np.zeros((224, 224))], axis=2).astype(np.uint8)
    moves = [elastic_transform(places, severity, np.random.default_rng(seed)) - places.astype(int) for seed in range(6)]
    assert least < np.linalg.norm(moves, axis=3).mean() < most


def test_a_folder_begun_with_the_earlier_elastic_transform_goes_on_with_it(command):
    words = ("corrupt", "photos", "--out", "data", "--corruptions", "elastic_transform", "--jobs", 1)
    command(*words)
    recipe, new = json.loads(Path("data/.corrupt.json").read_text()), contents("data")
    earlier = {key: recipe[key] for key in ("seed", "size", "crop", "severity", "images")}
    Path("data/.corrupt.json").write_text(json.dumps(earlier))
    shutil.rmtree("data/elastic_transform/emu")
    assert "keeps the elastic transform" in command(*words).out
    assert [name for name, made in contents("data").items() if made != new[name]] == ["elastic_transform/emu/c.png"]
