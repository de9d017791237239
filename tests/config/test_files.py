from pathlib import Path

import pytest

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
