import csv
import logging
from pathlib import Path

import torch
from helpers import images, members

from tta_plugins import adapt
from tta_plugins.methods import Tent


class Chatty(Tent):
    def loss(self, images, logits):
        logging.getLogger(__name__).info("a line of its own")
        self.log(images=len(images), brightest=images.max())
        return super().loss(images, logits)


def test_logged_values_are_stored_by_step_and_member_and_plotted(demo, finish, command):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    keys = ("MODEL.ADAPTATION", f"python:{__name__}:Chatty", "TEST.BATCH_SIZE", 150, "LOGGER", "tensorboard")
    run = finish(*demo("tent", *keys, "CORRUPTION.ROUNDS", 2, "TEST.CLEAN_AFTER", True))
    rows = [row for row in csv.DictReader((run.folder / "values.csv").open()) if row["name"] == "images"]
    assert [(row["images"], row["value"]) for row in rows if row["member"] == "2"][:3] == [
        ("150", "150"),
        ("200", "50"),
        ("350", "150"),
    ]
    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("images/member 0")] == [150, 50] * 4 and board.Scalars(
        "running error"
    )
    assert "a line of its own" in run.log
    out = command("report", "logs", "--out", "out").out
    assert "by round" in out and "Forgetting" in out and "python:" not in out
    assert {f"table1_{name}.pdf" for name in ("logged_brightest", "windows", "forgetting")} <= {
        p.name for p in Path("out/plots").iterdir()
    }


def test_logging_in_the_library_keeps_no_history():
    method = adapt(members(1), Chatty)
    for _ in range(3):
        method(images())
    assert all(torch.as_tensor(total).numel() == 1 for total, _ in method.method.methods[0]._logged.values())
