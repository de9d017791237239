"""How CLESP+ predicts where no member has BatchNorm, so that the three passes differ in their views alone."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tta_plugins.methods.parts import class_mix, views, voting
from tta_plugins.methods.parts.averaging import RunningMean
from tta_plugins.methods.parts.sighting import Sighting, Switches, three_views
from tta_plugins.methods.parts.view_statistics import SPAN


class PlainLookout(nn.Module):
    def __init__(self, switches: Switches) -> None:
        super().__init__()
        self.switches = switches
        self.agreements, self.view_mixes, self.mix = RunningMean(), RunningMean(), RunningMean()

    @torch.no_grad()
    def forward(self, member_logits: Callable[[Tensor], Tensor], images: Tensor, remember: bool) -> Sighting:
        share = min(1.0, len(images) / SPAN)
        logits = torch.stack([member_logits(view) for view in three_views(images, self.switches)])
        agreements, mixes = voting.agreement(logits).mean(1), class_mix.of_predictions(logits)
        agreements = self.agreements.including(agreements, share, torch.ones_like(agreements), remember)
        mixes = self.view_mixes.including(mixes, share, class_mix.uniform_like(mixes), remember)
        concentrations = class_mix.concentration(mixes, class_mix.samples_behind(len(images), share))
        # A corruption crowds the predictions on some views. Skewed classes crowd them on all.
        skew = class_mix.unevenness(concentrations.amin()) * self.switches.watch_skew
        # Members that collapse on a view agree on it too.
        merged = views.merge(logits, agreements - (1 - skew) * concentrations, self.switches.sharpness)
        mix = class_mix.of_predictions(merged)
        return Sighting(merged, self.mix.including(mix, share, class_mix.uniform_like(mix), remember), skew)
