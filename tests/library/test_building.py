"""What `adapt` makes of its arguments."""

from pathlib import Path

import pytest
from helpers import members, tiny_vit

from tta_plugins import Optim, UserError, adapt
from tta_plugins.sweep.grid import plan_sweep


@pytest.mark.parametrize("key", ["SETTING", "DEVICE", "RNG_SEED", "TEST.SHUFFLE", "TEST.N_AUGMENTATIONS", "SAVE_DIR"])
def test_a_key_that_adapt_would_not_obey_is_refused(key):
    value = {"SETTING": "episodic", "DEVICE": "cuda"}.get(key, 1)
    with pytest.raises(UserError, match=f"does not obey the key {key}"):
        adapt(members(1), "tent", **{key: value})


@pytest.mark.parametrize(
    "arguments",
    [
        {"lr": 0.1, "OPTIM.LR": 0.2},
        {"optim": Optim(), "OPTIM.LR": 0.2},
        {"combine": "vote", "MODEL.COMBINE": "mean_prob"},
        {"temperature": 1, "ROID.TEMPERATURE": 2},
    ],
)
def test_two_values_for_one_thing_are_refused(arguments):
    with pytest.raises(UserError, match="are the same|not both ways"):
        adapt(members(1), "roid", **arguments)


def test_a_stated_rate_wins_though_it_equals_the_shipped_one():
    assert adapt(tiny_vit(), "sar", lr=2.5e-4).method.methods[0].optimizer.param_groups[0]["lr"] == 2.5e-4
    Path("mine.yaml").write_text("_BASE_: cfgs/imagenetc/sar.yaml\nOPTIM: {LR: 2.5e-4}")
    in_a_grid = "{CFG: cfgs/imagenetc/sar.yaml, GRID: {OPTIM.LR: 2.5e-4, RNG_SEED: 2}}"
    Path("sweep.yaml").write_text(f"CFGS: [cfgs/imagenetc/sar.yaml, mine.yaml, {in_a_grid}]")
    assert [job.config["OPTIM.VIT_LR"] for job in plan_sweep("sweep.yaml", {})[0]] == [1e-3, 0, 0]


def test_an_optimizer_that_sar_would_ignore_is_refused():
    with pytest.raises(UserError, match="defined over SGD, not Adam"):
        adapt(members(1), "sar", **{"OPTIM.METHOD": "Adam"})
