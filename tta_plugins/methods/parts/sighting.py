"""What CLESP+'s two lookouts share: their switches, their three views and their answer."""

from typing import NamedTuple

from torch import Tensor

from tta_plugins.methods.parts import views


class Switches(NamedTuple):
    smooth: bool
    despeckle: bool
    flip: bool
    swap: bool
    sharpness: float
    watch_skew: bool


class Sighting(NamedTuple):
    logits: Tensor  # (members, batch, classes), merged over the views
    mix: Tensor  # the share of each class among recent predictions
    skew: Tensor  # from 0 to 1


def three_views(images: Tensor, switches: Switches) -> list[Tensor]:
    smoothed = views.smoothed(images, switches.flip) if switches.smooth else images
    return [images, smoothed, views.despeckled(images) if switches.despeckle else images]
