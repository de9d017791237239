"""How CLESP+ predicts where no member has BatchNorm: centring the logits takes the place of batch statistics."""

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
        self.centres, self.agreements, self.view_mixes, self.mix = (RunningMean() for _ in range(4))

    @torch.no_grad()
    def forward(self, member_logits: Callable[[Tensor], Tensor], images: Tensor, remember: bool) -> Sighting:
        share = min(1.0, len(images) / SPAN)
        logits = torch.stack([member_logits(view) for view in three_views(images, self.switches)])
        centres, mixes = logits.mean(2, keepdim=True), class_mix.of_predictions(logits)
        centres = self.centres.including(centres, share, torch.zeros_like(centres), remember)
        mixes = self.view_mixes.including(mixes, share, class_mix.uniform_like(mixes), remember)
        candidates = torch.stack([logits, logits - centres])
        agreements = voting.agreement(candidates).mean(2)
        plain, centred = self.agreements.including(agreements, share, torch.ones_like(agreements), remember)
        concentrations = class_mix.concentration(mixes, class_mix.samples_behind(len(images), share))
        # A corruption often crowds the predictions on some views only. Skewed classes crowd them on all.
        uneven = class_mix.unevenness(concentrations.amin()) * self.switches.watch_skew
        skew = class_mix.skew(uneven, plain.mean(), centred.mean())
        # Members that collapse on a view agree on it too.
        trust = torch.cat([plain - (1 - skew) * concentrations, centred - skew])
        merged = views.merge(candidates.flatten(0, 1), trust, self.switches.sharpness)
        mix = class_mix.of_predictions(merged)
        return Sighting(merged, self.mix.including(mix, share, class_mix.uniform_like(mix), remember), skew)
