from pathlib import Path

from helpers import write_colours, write_image

SOURCE = ("--cfg", "cfgs/folder/source.yaml", "MODEL.MEMBERS")
THREE = (*SOURCE, "python:helpers:three")


def said(run):
    return " ".join(run.record["warnings"])


CORRUPT = ("corrupt", "photos", "--out", "data", "--corruptions", "contrast", "--jobs", 1)


def test_corrupt_refuses_a_tiny_image_before_it_writes(refused):
    write_colours("photos")
    write_image(Path("photos/red/9.png"), size=(8, 8))
    assert "9.png is smaller" in refused(*CORRUPT) and not Path("data").exists()


def test_an_unfinished_folder_does_not_run_and_can_be_finished(command, refused, finish):
    write_colours("photos")
    Path("photos/red/2.png").write_bytes(b"damaged")
    assert "Cannot read" in refused(*CORRUPT)
    assert "holds 8 of the 12 images" in refused(*THREE)
    Path("photos/red/2.png").unlink()
    assert "Wrote 3 file(s)" in command(*CORRUPT).out
    assert finish(*THREE).record["domains"][0]["samples"] == 11
    Path("data/contrast/red/0.png").unlink()
    assert "holds 10 of the 11" in said(finish(*THREE, "DESC", "thinned"))


def test_a_namesake_that_is_added_later_adds_one_image(command):
    write_image(Path("photos/a.jpg"), size=(32, 32))
    command(*CORRUPT)
    write_image(Path("photos/a.png"), 1, size=(32, 32))
    assert "Wrote 1 file(s)" in command(*CORRUPT).out and len(list(Path("data").rglob("*.png"))) == 2
