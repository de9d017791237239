import resource
import signal
from pathlib import Path

import pytest
import torch
from helpers import (
    interrupt,
)

from tta_plugins.run import checkpoint, loop


def test_the_checkpoint_writes_in_proportion_to_the_rounds(demo, finish, monkeypatch):
    save, written = checkpoint.save, []

    def counting(content, path):
        save(content, path)
        written[-1] += path.stat().st_size

    monkeypatch.setattr(checkpoint, "save", counting)
    for rounds in (2, 20):
        written.append(0)
        finish(*demo("source", "SETTING", "episodic", "CORRUPTION.ROUNDS", rounds, "CORRUPTION.NUM_EX", 50))
    assert 9 < written[1] / written[0] < 10.5


@pytest.mark.parametrize("limit", [200, 3000, 30_000], ids=["config", "log or stage", "checkpoint"])
def test_a_full_disk_is_one_message_and_the_run_goes_on_later(demo, refused, finish, limit):
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        message = refused(*demo("tent"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert "Cannot write" in message and "File too large" in message and not list(Path().rglob("*.part"))
    assert len(finish(*demo("tent")).record["domains"]) == 2


@pytest.fixture
def interrupted(demo, command, monkeypatch):
    interrupt(monkeypatch, after=3)
    assert command(*demo("tent")).status == 130
    return next(Path("logs").iterdir())


def test_what_a_killed_run_left_half_written_is_cleared(demo, interrupted, finish):
    for name in (".checkpoint.pt.123.part", "checkpoint/.1.pt.123.part"):
        (interrupted / name).touch()
    left = {path.name for path in finish(*demo("tent")).folder.rglob("*")}
    assert left - {".lock"} == {"config.yaml", "log.txt", "predictions.npz", "results.json", "values.csv"}


@pytest.mark.parametrize("name", ["checkpoint.pt", "checkpoint/0.pt"])
def test_a_checkpoint_with_a_zeroed_block_does_not_resume(demo, interrupted, refused, command, name):
    content = bytearray((interrupted / name).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 512] = bytes(512)
    (interrupted / name).write_bytes(content)
    assert f"{name} is damaged" in refused(*demo("tent"))
    assert command(*demo("tent"), "--force").status == 0


@pytest.mark.parametrize(
    "words", [("roid",), ("clesp_plus", "TEST.BATCH_SIZE", 20), ("rotta", "SETTING", "mixed_domains")]
)
def test_a_run_resumes_within_a_domain_without_keeping_images(demo, finish, command, monkeypatch, words):
    words = demo(words[0], "TEST.BATCH_SIZE", 50, "MODEL.MEMBERS", "demo:deep", *words[1:])
    whole, answer, calls = finish(*words, "SAVE_DIR", "whole"), loop.OnlineLoop._answer, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) in (4, 8):
            raise KeyboardInterrupt
        return answer(*arguments)

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop.OnlineLoop, "_answer", interrupted)
    assert [command(*words).status for _ in range(2)] == [130, 130]
    saved = torch.utils._pytree.tree_leaves(torch.load(next(Path("logs").glob("*/checkpoint.pt"))))
    assert not any(
        torch.is_tensor(each) and each.shape[-3:] == (3, 16, 16) and each.dim() == 3 and each.max() <= 1
        for each in saved
    )
    resumed = finish(*words)
    assert resumed.predicts_as(whole) and resumed.record["domains"] == whole.record["domains"]
    assert (resumed.folder / "values.csv").read_text() == (whole.folder / "values.csv").read_text()
    assert len(calls) == 2 + len(whole.predictions["label"]) // whole.record["batch_size"]


@pytest.mark.parametrize(
    ("name", "words", "after", "batches"),
    [
        ("clesp_plus", (), 3, 2),
        ("rotta", (), 3, 2),
        (
            "eata",
            ("TEST.BATCH_SIZE", 1, "TEST.WINDOW_LENGTH", 8, "CORRUPTION.NUM_EX", 20, "SOURCE.NUM_SAMPLES", 16),
            25,
            20,
        ),
    ],
)
def test_a_killed_run_resumes_at_the_last_finished_domain(
    demo, finish, command, monkeypatch, name, words, after, batches
):
    whole = finish(*demo(name, *words, "SAVE_DIR", "whole"))
    calls = interrupt(monkeypatch, after)
    assert command(*demo(name, *words)).status == 130
    assert not list(Path("logs").rglob("results.json"))
    resumed = finish(*demo(name, *words))
    assert resumed.predicts_as(whole) and resumed.record["domains"] == whole.record["domains"]
    assert len(calls) == after + 1 + batches and resumed.log.count("error % [") == 2


def test_running_out_of_memory_names_the_keys_and_keeps_the_finished_domains(demo, refused, finish, monkeypatch):
    interrupt(monkeypatch, 2, torch.OutOfMemoryError("CUDA out of memory"))
    assert "TEST.BATCH_SIZE" in refused(*demo("tent"))
    assert "Resuming after 1 finished" in finish(*demo("tent")).log
