import numpy as np
import pytest

from tta_plugins.run.loop import batches_missed


def submits(command):
    return command("submit", "logs", "--out", "a.zip").status == command("verify", "a.zip").status == 0


def test_the_batches_that_a_step_misses():
    assert [batches_missed(*pair) for pair in ((1, 1), (2, 1), (2.4, 1), (3, 1 / 3), (5, 0.5))] == [0, 1, 2, 0, 2]


def test_under_a_time_limit_tent_learns_from_every_other_batch(demo, finish, command):
    words = ("TEST.BATCH_SIZE", 40, "OPTIM.LR", 0.05)
    timed = finish(*demo("tent", *words, "TEST.STREAM_SPEED", 1, "TEST.STREAM_COST", "passes"))
    assert timed.predictions["skipped"][::40].tolist() == [0, 1] * 5  # also across the two domains
    assert [domain["scores"]["adapted"] for domain in timed.record["domains"]] == pytest.approx([60, 40])
    untimed = finish(*demo("tent", *words))
    # Its second batch gets a plain pass of the weights after one step, which is what Tent itself would answer.
    assert np.array_equal(timed.predictions["confidence"][:80], untimed.predictions["confidence"][:80])
    assert not np.array_equal(timed.predictions["confidence"][80:120], untimed.predictions["confidence"][80:120])
    slow = finish(*demo("tent", *words, "TEST.STREAM_SPEED", 0.5, "TEST.STREAM_COST", "passes"))
    assert untimed.predicts_as(slow)
    assert command("report", "logs").out.count("differ in time limit") == 2 and submits(command)


def test_measured_time_decides_by_default(demo, finish, monkeypatch):
    ticks = iter(np.cumsum([0, 2.5, 0, 1, 0, 1, 0, 1] * 9))  # a step, the plain model, and two plain passes
    monkeypatch.setattr(
        "tta_plugins.run.loop.time", type("Clock", (), {"perf_counter": lambda: next(ticks), "monotonic": lambda: 0})
    )
    run = finish(*demo("tent", "TEST.BATCH_SIZE", 50, "TEST.STREAM_SPEED", 1))
    assert run.predictions["skipped"][::50].tolist() == [0, 1, 1, 0, 1, 1, 0, 1]
