from pathlib import Path

import pytest

from tta_plugins import NormTuning, Optim, Option, UserError, entropy
from tta_plugins.sweep import tune
from tta_plugins.sweep.grid import plan_sweep


class Scaled(NormTuning):
    options = {"factor": Option("SCALED.FACTOR")}

    def __init__(self, model, optim=Optim(), factor=1.0):
        super().__init__(model, optim)
        self.factor = factor

    def loss(self, images, logits):
        return self.factor * entropy(logits).mean()


def write_sweep(text):
    Path("mine.yaml").write_text("_BASE_: cfgs/demo/base.yaml\nMODEL: {ADAPTATION: 'python:test_grid:Scaled'}")
    Path("sweep.yaml").write_text(text)
    return "sweep.yaml"


def test_a_key_applies_to_the_methods_that_have_it():
    configs = "mine.yaml, cfgs/demo/tent.yaml, cfgs/demo/source.yaml, cfgs/demo/clesp_plus.yaml"
    grid = "SCALED.FACTOR: [1, 2, 3], OPTIM.LR: [0.1, 0.2], MODEL.ADD_VIEWS: [False, True]"
    jobs, failures = plan_sweep(write_sweep(f"CFGS: [{configs}]\nGRID: {{{grid}}}"), {})
    assert not failures and [sum(job.place[0] == number for job in jobs) for number in range(4)] == [12, 4, 2, 2]
    with pytest.raises(UserError, match="Did you mean 'SCALED.FACTOR'"):
        plan_sweep(write_sweep(f"CFGS: [{configs}]\nGRID: {{SCALED.FACTR: [1]}}"), {})


def test_a_method_has_its_own_grid_and_tune_evens_the_trials():
    own = "{CFG: mine.yaml, GRID: {SCALED.FACTOR: [1, 2, 3], OPTIM.LR: [0.5, 0.6]}}"
    name = write_sweep(f"CFGS: [{own}, cfgs/demo/tent.yaml]\nGRID: {{OPTIM.LR: [0.1, 0.2, 0.3]}}")
    keys = {"CORRUPTION.NUM_EX": "100", "CORRUPTION.TYPE": "contrast"}
    with pytest.warns(UserWarning, match="unequal numbers of trials: mine 6, tent 3"):
        tune.plan(name, keys, Path("out"), tune.Wishes("error", None, None))
    mine, tent = tune.plan(name, keys, Path("out"), tune.Wishes("error", None, 3))
    assert len(mine.trials) == len(tent.trials) == 3 and {t.values["OPTIM.LR"] for t in mine.trials} <= {0.5, 0.6}
    with pytest.raises(UserError, match="only 3 trials for tent"):
        tune.plan(name, keys, Path("out"), tune.Wishes("error", None, 4))
