"""How CLESP+ predicts: three passes over three views, which also tell whether the stream is skewed to a few classes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tta_plugins.methods.parts import class_mix, views, voting
from tta_plugins.methods.parts.averaging import RunningMean
from tta_plugins.methods.parts.sighting import Sighting, Switches, three_views
from tta_plugins.methods.parts.view_statistics import SPAN, ViewStatistics


class Lookout(nn.Module):
    swapped: Tensor  # whether the probe takes the despeckled view, and the third pass the given one

    def __init__(self, members: nn.ModuleList, switches: Switches) -> None:
        super().__init__()
        self.switches = switches
        self.statistics = ViewStatistics(members, views=3)
        self.mix = RunningMean()
        self.agreements = nn.ModuleList(RunningMean() for _ in range(3))
        self.register_buffer("swapped", torch.tensor(False))

    def _views(self, images: Tensor) -> list[Tensor]:
        given, smoothed, despeckled = three_views(images, self.switches)
        return [despeckled.where(self.swapped, given), smoothed, given.where(self.swapped, despeckled)]

    def _choose_next_views(self, third_won: Tensor, uneven: Tensor, whole: bool) -> None:
        """The probe predicts poorly on some members, so the third pass looks for the better of their two views."""
        # A batch that is not `whole` leans on earlier ones' statistics, which must be of the same view.
        wanted = (self.swapped == third_won) & (self.switches.swap and whole)
        # While classes look uneven, the probe takes the view that noise misleads least.
        self.swapped.copy_(wanted | uneven)

    def forward(self, member_logits: Callable[[Tensor], Tensor], images: Tensor, remember: bool) -> Sighting:
        seen, share = self._views(images), min(1.0, len(images) / SPAN)
        no_caution = images.new_zeros((), dtype=torch.float32)

        def judge(view: int, caution: Tensor | None) -> tuple[Tensor, Tensor]:
            with self.statistics.of_view(view, caution, remember):
                logits = member_logits(seen[view])
            recent = self.agreements[view]
            assert isinstance(recent, RunningMean)
            return logits, recent.including(voting.agreement(logits).mean(), share, no_caution + 1, remember)

        # Batch statistics make any batch look even, so the probe does without them in the later layers.
        probe, probe_agreement = judge(0, None if self.switches.watch_skew else no_caution)
        plain, plain_agreement = judge(1, no_caution)
        mix = class_mix.of_predictions(probe)
        mix = self.mix.including(mix, share, class_mix.uniform_like(mix), remember)
        concentration = class_mix.concentration(mix, class_mix.samples_behind(len(images), share))
        uneven = class_mix.unevenness(concentration) * self.switches.watch_skew
        skew = class_mix.skew(uneven, probe_agreement, plain_agreement)
        last, last_agreement = judge(2, skew)
        if remember:
            self._choose_next_views(last_agreement > plain_agreement, uneven > 0.5, whole=share == 1)
        trust = [probe_agreement - (1 - skew) * concentration, plain_agreement - skew, last_agreement]
        merged = views.merge(torch.stack([probe, plain, last]), torch.stack(trust), self.switches.sharpness)
        return Sighting(merged, mix, skew)
