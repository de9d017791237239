import numpy as np
import pytest
import torch
from helpers import interrupt
from hypothesis import given
from hypothesis import strategies as st

from tta_plugins.data.batches import Samples
from tta_plugins.data.streams import split_by_class
from tta_plugins.records.stopping import Evidence, decide
from tta_plugins.run import offline

ONE = ("CORRUPTION.TYPE", "pixelate", "CORRUPTION.NUM_EX", 400)


@given(
    percents=st.sampled_from([(70, 20, 10), (75, 15, 10), (80, 10, 10), (85, 5, 10), (90, 0, 10)]),
    classes=st.sampled_from([10, 1000]),
    per_class=st.sampled_from([7, 20, 100]),
    seed=st.integers(0, 99),
)
def test_splits_are_disjoint_balanced_and_seeded(percents, classes, per_class, seed):
    labels = np.arange(classes * per_class) % classes
    splits = split_by_class(labels, percents, seed)
    assert np.array_equal(np.sort(np.concatenate(list(splits.values()))), np.arange(len(labels)))
    for part, percent in zip(splits.values(), filter(None, percents), strict=True):
        counts = np.bincount(labels[part], minlength=classes)
        assert abs(len(part) - len(labels) * percent / 100) <= 1
        assert np.abs(counts - per_class * percent / 100).max() < (1e-9 if per_class % 20 == 0 else 2)
    assert np.array_equal(splits["tuning"], split_by_class(labels, percents, seed)["tuning"])
    assert not np.array_equal(splits["tuning"], split_by_class(labels, percents, seed + 1)["tuning"])


@pytest.mark.parametrize(
    ("stop", "tolerance", "history", "keep", "stops"),
    [
        ("accuracy", 0, [60, 59], 0, True),
        ("accuracy", 2, [60, 59], 0, False),
        ("accuracy", 0, [60, 65, 64], 1, False),
        ("accuracy", 0, [60, 65, 64, 63], 1, True),
        ("accuracy", 0, [60, 65, 64, 66, 65], 3, False),
        ("accuracy", 3, [60, 65, 64, 63], 1, False),
        ("loss", 0, [60, 65], 0, True),  # the loss below rises with the accuracy
        ("agreement", 0, [60, 96], 1, True),
        ("agreement", 0, [60, 90], 1, False),
        ("collapse", 0, [100, 110, 80], 1, True),  # in % of the unadapted members' evenness
        ("collapse", 0, [100, 110, 98], 1, False),
        ("collapse", 0, [100, 97, 80], 0, True),
        ("none", 0, [60, 10], 1, False),
    ],
)
def test_stopping_rules(stop, tolerance, history, keep, stops):
    values = dict(STOP=stop, PATIENCE=2, TOLERANCE=tolerance, AGREEMENT=0.95, COLLAPSE=0.95)
    rule = {f"OFFLINE.{name}": value for name, value in values.items()}
    decision = decide([Evidence(value / 100, value / 100, value, value) for value in history], rule)
    assert (decision.keep, bool(decision.reason)) == (keep, stops)


def test_a_first_epoch_that_hurts_hands_back_the_source_weights(demo, demo_cache, finish):
    run = finish(*demo("clesp_offline", *ONE, "CLESP.LOSS_SCALE", 1, "OPTIM.LR", 0.3, "MODEL.SAVE_ADAPTED", True))
    (domain,) = run.record["domains"]
    assert (domain["kept_epoch"], len(domain["epochs"]), domain["error"]) == (0, 2, domain["source_error"])
    saved, source = torch.load(run.folder / "members/pixelate5/member0.pt"), torch.load(demo_cache / "demo/deep.pt")
    torch.testing.assert_close(saved, source, atol=0, rtol=0)


def test_evaluation_labels_reach_no_decision(demo, finish, monkeypatch):
    honest = finish(*demo("clesp_offline", *ONE))
    measure = offline._measure

    class Mislabelled(Samples):
        labels = property(lambda self: (Samples.labels.fget(self) + 1) % 10)

    def with_wrong_labels(loop, splits, epoch):
        return measure(
            loop,
            {name: Mislabelled(**vars(part)) for name, part in splits.items()} | {"validation": splits["validation"]},
            epoch,
        )

    monkeypatch.setattr(offline, "_measure", with_wrong_labels)
    misled = finish(*demo("clesp_offline", *ONE, "SAVE_DIR", "misled"))
    assert misled.record["domains"][0]["epochs"] != honest.record["domains"][0]["epochs"]
    assert misled.predicts_as(honest) and honest.record["labels_used"] == 80


def test_iel_reports_its_last_epoch_and_marks_the_best(demo, finish):
    run = finish(*demo("iel", *ONE, "CORRUPTION.NUM_EX", 40, "OFFLINE.EPOCHS", 2))
    (domain,) = run.record["domains"]
    assert (domain["kept_epoch"], domain["samples"], run.record["labels_used"]) == (2, 4, 0)
    assert domain["error"] == domain["epochs"][2]["evaluation"]["error"] and "validation" not in domain["epochs"][0]
    assert domain["best_epoch"]["chosen_with"] == "evaluation labels" and "chosen with evaluation labels" in run.out


def test_any_method_runs_offline_and_the_source_error_is_the_unadapted_ones(demo, finish):
    words = ("SETTING", "offline", "CORRUPTION.TYPE", "contrast", "OFFLINE.STOP", "accuracy", "OFFLINE.EPOCHS", 1)
    tent, source = (finish(*demo(name, *words)) for name in ("tent", "source"))
    assert tent.record["domains"][0]["source_error"] == source.record["mean_error"] > tent.record["mean_error"]
    assert "under 50%" in source.record["warnings"][0]


def test_a_killed_run_resumes_at_the_last_epoch(demo, finish, command, monkeypatch):
    words = demo("clesp_offline", *ONE, "OFFLINE.TOLERANCE", 100)
    whole = finish(*words, "SAVE_DIR", "whole")
    calls = interrupt(monkeypatch, after=7)  # three batches an epoch
    assert command(*words).status == 130
    assert finish(*words).record["domains"] == whole.record["domains"] and len(calls) == 8 + 3


def test_adapted_members_load_back_as_members(demo, finish):
    run = finish(
        *demo("clesp_offline", *ONE, "OFFLINE.STOP", "none", "CLESP.LOSS_SCALE", 1e-8, "MODEL.SAVE_ADAPTED", True)
    )
    again = finish("--cfg", run.folder / "members/pixelate5/members.yaml", "MODEL.ADAPTATION", "source")
    adapted, loaded = run.record["domains"][0], again.record["domains"][0]
    assert loaded["member_errors"] == adapted["member_errors"] != adapted["source_member_errors"]


def test_the_collapse_rule_lets_uneven_members_learn_and_stops_a_collapse(demo, finish):
    words = ("CORRUPTION.TYPE", "contrast", "OFFLINE.STOP", "collapse", "OFFLINE.EPOCHS", 2)
    (learns,) = finish(*demo("tent", "SETTING", "offline", "MODEL.ADAPTATION", "norm_ema", *words)).record["domains"]
    assert learns["epochs"][0]["tuning"]["diagnostics"]["evenness"] < 0.9 and learns["kept_epoch"] == 2
    (collapses,) = finish(*demo("clesp_offline", *words, "CLESP.LOSS_SCALE", 1e-7)).record["domains"]
    assert (collapses["kept_epoch"], len(collapses["epochs"])) == (0, 2)
