import os
import shutil
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ROOT, python, write_image

from tta_plugins import UserError
from tta_plugins.config.loading import load_config
from tta_plugins.data.batches import Batches, Samples
from tta_plugins.data.images import FileImages
from tta_plugins.sweep import workers
from tta_plugins.sweep.grid import Job, write_plans


def test_the_loaders_workers_leave_a_requeue_to_their_parent():
    def signalled(image):
        os.kill(os.getpid(), signal.SIGUSR2)
        return image

    write_image(Path("a.png"))
    previous = signal.signal(signal.SIGUSR2, lambda *_: Path(f"{os.getpid()}.requeued").touch())
    try:
        files = FileImages(Path(), ["a.png"] * 256, [0] * 256, fit=signalled)
        assert len(list(Batches(Samples.of(files, np.arange(256)), 64, torch.device("cpu"), workers=2))) == 4
    finally:
        signal.signal(signal.SIGUSR2, previous)
    assert [path.stem for path in Path().glob("*.requeued")] == [str(os.getpid())]


@pytest.mark.parametrize(("device", "visible"), [("cuda:1", "4,5"), ("cuda", "4")])
def test_a_run_that_names_its_gpu_still_sees_it(monkeypatch, device, visible):
    job = Job("", Path("logs/run"), load_config("cfgs/demo/tent.yaml", {"DEVICE": device}))
    write_plans([job])
    environment = {"CUDA_VISIBLE_DEVICES": "4,5"}
    monkeypatch.setattr(workers, "os", SimpleNamespace(environ=environment, dup2=lambda *_: None))
    monkeypatch.setattr(workers, "run_plan", lambda plan: 0)
    with pytest.raises(SystemExit):
        workers._work(job, "4", 1)
    assert environment["CUDA_VISIBLE_DEVICES"] == visible


def test_a_slurm_job_has_no_second_gpu():
    job = Job("", Path("logs/run"), load_config("cfgs/demo/tent.yaml", {"DEVICE": "cuda:1"}))
    with pytest.raises(UserError, match="Set DEVICE cuda"):
        workers.run_on_slurm([job], workers.sbatch_options(), None)


@pytest.fixture
def sweep(demo_cache):
    def write(grid, names=("source", "tent")):
        listed = ", ".join(f"cfgs/demo/{name}.yaml" for name in names)
        common = f"CORRUPTION: {{NUM_EX: 100, TYPE: [[contrast, pixelate]]}}\n  CKPT_DIR: {demo_cache}"
        Path("sweep.yaml").write_text(f"CFGS: [{listed}]\nGRID:\n  {common}\n  {grid}\n")
        return "sweep", "sweep.yaml"

    return write


def finished():
    return {path: path.stat().st_mtime_ns for path in Path("logs").glob("*/results.json")}


def test_a_dry_run_lists_distinct_runs_and_writes_nothing(sweep, command):
    words = sweep("RNG_SEED: [1, 2]\n  MODEL.MEMBERS: [[demo:deep], [demo:deep, demo:wide]]")
    assert command(*words, "--dry-run").out.count("\nnew ") == 2 * 2 * 2
    assert command(*words, "--dry-run", "RNG_SEED", 7).out.count("_seed7_") == 2 * 2
    assert not Path("logs").exists()


def test_it_carries_on_past_failures_and_lists_them(sweep, command):
    outcome = command(*sweep("MODEL.MEMBERS: [python:helpers:three, demo:deep]", ("clesp", "source")), "--jobs", 2)
    assert outcome.status == 2 and len(finished()) == 1 and "Error in %" in outcome.out
    assert "3 run(s) failed" in outcome.err and "at least 2 members" in outcome.err and "class counts" in outcome.err
    assert "has not started" in command("report", "logs").out


def test_killed_midway_it_finishes_on_a_second_call_even_if_that_is_started_twice(sweep, command):
    words = sweep("RNG_SEED: [1, 2]")
    first = python(ROOT / "benchmark.py", *words, background=True)
    while not finished() and first.poll() is None:
        time.sleep(0.02)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    before = finished()
    assert 0 < len(before) < 4
    twin = python(ROOT / "benchmark.py", *words, background=True)
    assert command(*words).status == 0 and twin.wait() == 0
    assert len(finished()) == 4 and before.items() <= finished().items()
    assert all(path.read_text().count("error % [pixelate5]") <= 1 for path in Path("logs").glob("*/log.txt"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CFG: [a.yaml]", "Did you mean 'CFGS'"),
        ("CFGS: absent.yaml", "no config file"),
        ("CFGS: cfgs/demo/tent.yaml\nGRID: {RNG_SEED: []}", "no values"),
        ("CFGS: cfgs/demo/tent.yaml\nGRID: {RNG_SED: [1]}", "Did you mean 'RNG_SEED'"),
        (f"CFGS: cfgs/demo/tent.yaml\nGRID: {{RNG_SEED: {[*range(101)]}, DESC: {[*range(100)]}}}", "limit is 10,000"),
    ],
)
def test_a_bad_sweep_file_is_named(refused, text, message):
    Path("sweep.yaml").write_text(text)
    assert message in refused("sweep", "sweep.yaml")


def test_the_array_runs_through_submitit(sweep, command, monkeypatch):
    """On the SLURM partition that TTA_SLURM_PARTITION names, or else on submitit's local executor."""
    import submitit

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    partition = os.environ.get("TTA_SLURM_PARTITION")
    if not partition:
        monkeypatch.setattr(workers, "_executor", lambda folder: submitit.AutoExecutor(folder, cluster="local"))
    words = (*sweep("RNG_SEED: 1", ["tent"]), "--slurm", "--gpus", 0, "--time", 5, "--partition", partition or "any")
    assert command(*words).status == 0 and len(finished()) == 1
    assert workers.Task().checkpoint("plan.yaml").args == ("plan.yaml",)


def test_slurm_without_slurm(sweep, refused, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "sbatch" in refused(*sweep("RNG_SEED: 1"), "--slurm")
    assert "go with --slurm" in refused(*sweep("RNG_SEED: 1"), "--gpus", 1)


@pytest.fixture
def cluster(monkeypatch):
    """A SLURM without accounting, which keeps each script and then kills its job."""
    Path("bin").mkdir()
    for name, script in {
        "sbatch": 'cp "$1" script; echo Submitted batch job 7',
        "srun": "",
        "squeue": "echo 3_0",
    }.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(workers, "SECONDS_BETWEEN_LOOKS", 0.01)
    return lambda: {line.removeprefix("#SBATCH --") for line in Path("script").read_text().splitlines()}


def test_jobs_ask_for_cpus_and_memory_and_a_killed_one_ends_the_wait(sweep, refused, cluster):
    words = (*sweep("RNG_SEED: 1"), "--slurm")
    assert refused(*words).count("killed or cancelled") == 2
    assert {"cpus-per-task=4", "mem=16G", "gpus-per-node=1", "time=240"} <= cluster()
    others = ("gres=gpu:a100:1", "mem-per-cpu=2G", "exclusive", "comment=a; b")
    refused(*words, "--account", "lab", "--cpus", 8, *(f"--sbatch={option}" for option in others))
    assert {"account=lab", "cpus-per-task=8", *others[:3], "comment='a; b'"} <= cluster()
    assert not {"mem=16G", "gpus-per-node=1"} & cluster()
    assert "one line" in refused(*words, "--account", "a\nrm x") and "sets itself" in refused(
        *words, "--sbatch", "array=1"
    )
