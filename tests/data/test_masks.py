from pathlib import Path

import numpy as np
import pytest
from helpers import write_image
from PIL import Image

from tta_plugins import UserError
from tta_plugins.data.dataset import Request
from tta_plugins.data.masks import MaskKeys, masks_of
from tta_plugins.data.segmentation import SegmentationFolder

TRUE = np.array([[0, 1, 2], [2, 1, 255]], np.uint8)
TWO = np.array([[0, 1, 1], [0, 0, 1]], np.uint8)
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 128)] + [(255, 255, 255)] * 253, np.uint8)


def read(masks, classes=3, reduce_labels=False, orientation=1, **keys):
    exif = Image.Exif()
    exif[274] = orientation
    for part in ("images", "masks"):
        Path("day", part).mkdir(parents=True, exist_ok=True)
    for number, mask in enumerate(masks):
        Image.new("RGB", (2, 3) if orientation > 4 else (3, 2)).save(f"day/images/{number}.jpg", exif=exif)
        (Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask).save(f"day/masks/{number}.png")
    dataset = SegmentationFolder(Request(Path(), masks=MaskKeys(**keys)))
    images = dataset.domain("day", 0)
    dataset.settle_masks({images: np.arange(len(masks))}, classes, reduce_labels)
    return images.mask(0, classes).tolist()


def with_own_palette(colours):
    """As a program that makes files smaller saves them."""
    return Image.fromarray(colours).convert("RGB").quantize(4, method=Image.Quantize.MAXCOVERAGE)


@pytest.mark.parametrize(
    "mask",
    [TWO, 255 * TWO, TWO > 0, 65535 * TWO.astype(np.uint16), np.dstack([255 * TWO] * 3), with_own_palette(255 * TWO)],
)
def test_black_and_white_are_the_two_classes(mask):
    assert read([mask, 0 * TWO], classes=2) == TWO.tolist()


@pytest.mark.parametrize(
    ("masks", "options"),
    [
        ([TRUE + 1], {"reduce_labels": True}),
        ([np.where(TRUE == 255, 9, TRUE)], {"ignore": ["9"]}),
        ([np.where(TRUE == 255, 255, 100 * TRUE)], {"values": ["0", "100", "200"]}),
        ([COLOURS[TRUE]], {"values": ["black", "#ff0000", "rgb(0, 0, 128)"]}),
        ([with_own_palette(COLOURS[TRUE]), with_own_palette(COLOURS[TWO + 1])], {"values": ["black", "red", "navy"]}),
        ([with_own_palette(TRUE), with_own_palette(TWO + 1)], {}),
        ([np.rot90(TRUE)], {"orientation": 6}),
        ([TRUE], {"orientation": 6}),
    ],
)
def test_the_same_classes_however_they_were_saved(masks, options):
    assert read(masks, **options) == TRUE.tolist()


@pytest.mark.parametrize(
    ("masks", "options", "cause"),
    [
        ([255 * TWO], {}, "only 0 and 255"),
        ([TRUE + 1], {}, "MASKS.REDUCE_LABELS true"),
        ([TRUE], {"reduce_labels": True}, "reduced already"),
        ([with_own_palette(COLOURS[TRUE]), with_own_palette(COLOURS[TWO + 1])], {}, "palettes differ"),
        ([TRUE], {"orientation": 3}, "MASKS.ORIENTATION"),
        ([TRUE], {"values": ["0", "1"]}, "each of the 3 classes"),
    ],
)
def test_masks_that_could_be_read_in_two_ways_are_refused(masks, options, cause):
    with pytest.raises(UserError, match=cause):
        read(masks, **options)


@pytest.mark.parametrize(
    ("frame", "mask"),
    [("{}", "{}_mask"), ("{}", "gt-{}"), ("{}", "{}.jpg"), ("img_{}", "seg_{}"), ("a/{}_rgb", "a/{}_gtFine_labelIds")],
)
def test_masks_are_found_by_the_one_way_that_their_names_differ(frame, mask):
    numbers = (1, 11, 2)
    for number in numbers:
        write_image(Path("masks", mask.format(number) + ".png"))
    found = masks_of(Path(), [frame.format(number) + ".jpg" for number in numbers])
    assert found == [Path("masks", mask.format(number) + ".png") for number in numbers]


def test_two_kinds_of_mask_or_a_missing_one_are_refused():
    for name in ("a_mask", "b_mask", "a_colour", "b_colour"):
        write_image(Path(f"masks/{name}.png"))
    with pytest.raises(UserError, match="may be a_colour.png or a_mask.png"):
        masks_of(Path(), ["a.jpg", "b.jpg"])
    with pytest.raises(UserError, match="1 image.* such as images/c.jpg"):
        masks_of(Path(), ["a.jpg", "c.jpg"])
