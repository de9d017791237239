"""Long runs, full disks, killed processes and hostile YAML."""

import resource
import signal
from pathlib import Path

import pytest
from test_runner import interrupt

from tta_plugins.run import checkpoint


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


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 10))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))


@pytest.mark.parametrize(
    "text",
    [BOMB, CHAIN, "DESC: " + "[" * 2000 + "]" * 2000, "DESC: " + "x" * 2_000_000],
    ids=["aliases", "deep aliases", "deep", "long"],
)
def test_yaml_past_the_limits_is_refused(refused, text):
    Path("my.yaml").write_text(text)
    assert "the limit is" in refused("--cfg", "my.yaml") and "the limit is" in refused("sweep", "my.yaml")


def test_so_are_overrides_loops_and_endless_inheritance(refused):
    assert "the limit is" in refused("--cfg", "cfgs/demo/tent.yaml", "CORRUPTION.TYPE", "[" * 2000 + "]" * 2000)
    Path("loop.yaml").write_text("DESC: &a [*a]")
    assert "inside itself" in refused("--cfg", "loop.yaml")
    for number in range(30):
        Path(f"{number}.yaml").write_text(
            f"_BASE_: [{number + 1}.yaml, {number + 1}.yaml]" if number < 29 else "DESC: a"
        )
    assert "the limit is 100" in refused("--cfg", "0.yaml")


def test_an_ordinary_alias_works(command):
    Path("my.yaml").write_text("_BASE_: cfgs/demo/tent.yaml\nDATA_DIR: &here work\nSAVE_DIR: *here")
    assert "would run in work/" in command("--cfg", "my.yaml", "--dry-run").out
