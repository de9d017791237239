import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, write_cifar

from tta_plugins.config.files import read_overrides
from tta_plugins.names import CORRUPTIONS
from tta_plugins.records import record
from tta_plugins.report import published
from tta_plugins.report.comparison import Row, Run
from tta_plugins.report.published import literature
from tta_plugins.sweep import reproduce

CIFAR = literature().settings["cifar10c"]
SOURCE, NORM = (np.array(CIFAR.rows[name].errors) for name in ("source", "norm"))


def official(method, errors):
    """A record as the published setting would give it, with these errors."""
    path = ROOT / "tests/real_runs/tent/results.json"
    made = record.read(path) | {"name": method, "method": method, "mean_error": float(np.mean(errors))}
    made["members"][0] |= {"name": "robustbench:Standard", "published": True}
    made["stream"]["official_data"], made["stream"]["design"]["shuffle"] = True, True
    for domain, error in zip(made["domains"], np.broadcast_to(errors, 15).tolist(), strict=True):
        domain |= {"samples": 10_000, "error": error, "member_errors": [error]}
    return made


def verdicts(grid):
    return {row[0]: row[-1] for row in grid.rows}


def judged(change=lambda made: None, keys=(), **errors):
    rows = {}
    for method, values in ({"source": SOURCE, "norm": NORM, "roid": 16.4, "clesp_plus": 12.0} | errors).items():
        change(made := official(method, values))
        rows[method] = Row([Run(made, "")], "mean_logit")
    return published.judge("cifar10c", CIFAR, rows, {name: keys if name == "roid" else () for name in rows})


def test_each_published_row_averages_to_its_mean_and_names_known_sources():
    figures = [figure for setting in literature().settings.values() for figure in setting.rows.values()]
    assert all(set(figure.sources) <= set(literature().sources) for figure in figures)
    with_errors = [figure for figure in figures if figure.errors]
    assert {len(figure.errors) for figure in with_errors} == {15, 4}
    assert [np.mean(f.errors) for f in with_errors] == pytest.approx([f.mean for f in with_errors], abs=0.07)


@pytest.mark.parametrize(("roid", "verdict"), [(16.4, "reproduced"), (17.0, "differs"), (15.4, "differs")])
def test_the_verdict_goes_both_ways(roid, verdict):
    found = judged(roid=roid)
    assert verdicts(found) == dict(source="reproduced", norm="reproduced", roid=verdict, clesp_plus="not published")
    assert found.rows[2][4:6] == ["16.2", f"{roid - 16.2:+.2f}"] and "benchmark.md" in found.to_text()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda made: made["stream"].update(official_data=False), "official images: False"),
        (lambda made: made["members"][0].update(published=False), "weights or normalisation"),
        (lambda made: made["members"][0].update(name="cifar:resnet20"), "model: cifar:resnet20"),
        (lambda made: made["stream"]["design"].update(shuffle=False), "not shuffled"),
        (lambda made: made.update(batch_size=64), "batch size: 64, not 200"),
        (lambda made: made.update(setting="reset_each_shift"), "setting: reset_each_shift"),
        (lambda made: made["domains"][3].update(samples=1000), "image count"),
        (lambda made: made["domains"].reverse(), "corruption order"),
        (lambda made: made["domains"].pop(), "corruption order"),
    ],
)
def test_the_right_number_in_another_setting_is_no_pass(change, named):
    found = judged(change)
    assert set(verdicts(found).values()) == {"not comparable", "not published"} and named in found.to_text()


@pytest.mark.parametrize(
    ("errors", "named"),
    [
        ({"source": SOURCE + 3 * np.eye(15)[9]}, "(fog +3.0).\nThe other corruptions match"),
        ({"source": SOURCE + np.eye(15)[9] - np.eye(15)[8]}, "frost -1.0, fog +1.0"),
        ({"source": SOURCE + 6}, "suspect preprocessing"),
        ({"source": SOURCE - 9, "norm": NORM - 5}, "severity"),
        ({"source": SOURCE[::-1], "norm": NORM + 2}, "suspect the weights"),
        ({"source": 90.0, "norm": 90.0}, "at chance"),
        ({"norm": NORM + 2}, "batch size and the order"),
    ],
)
def test_source_and_norm_say_what_is_wrong_and_then_nothing_passes(errors, named):
    found = judged(**errors)
    assert named in found.to_text() and "reproduced" not in verdicts(found).values()


def test_a_changed_hyperparameter_is_named_for_the_methods_that_read_it():
    words = ["ROID.MOMENTUM_SRC", "0.9", "DATA_DIR", "elsewhere", "CLEAN_DIR", "mine", "RNG_SEED", "7"]
    changed = reproduce.plan("cifar10c", read_overrides(words), ["roid", "eata"]).changed_keys
    assert changed == {
        "source": [], "norm": [], "roid": ["ROID.MOMENTUM_SRC: 0.9, not 0.99"], "eata": ["CLEAN_DIR: 'mine', not ''"]
    }  # fmt: skip
    found = judged(keys=changed["roid"])
    assert (verdicts(found)["norm"], verdicts(found)["roid"]) == ("reproduced", "not comparable")


@pytest.mark.parametrize("name", ["cifar10c", "cifar100c", "imagenetc", "imagenetc_vit", "imagenetc_swin"])
def test_each_sweep_is_its_published_setting(name):
    planned = reproduce.plan(name, {}, [])
    assert set(planned.changed_keys) == {*planned.setting.rows, "clesp_plus"} and len(planned.jobs) == 55
    for config in (job.config for job in planned.jobs):
        assert (
            planned.setting.members[:1] == config["MODEL.MEMBERS"]
            and config["TEST.SHUFFLE"]
            and config["SETTING"] == "continual"
        )
        assert ((200, -1) if "cifar" in name else (64, 5000)) == (
            config["TEST.BATCH_SIZE"],
            config["CORRUPTION.NUM_EX"],
        )
        if "_" in name and config["MODEL.ADAPTATION"] == "sar":
            assert (config["OPTIM.LR"], config["OPTIM.VIT_LR"], config["SAR.FREEZE_TOP_LAYERS"]) == (2.5e-4, 0, False)


@pytest.mark.parametrize("name", [name for name in literature().settings if "clip" in name])
def test_each_published_row_of_clip_has_its_runs(name):
    planned = reproduce.plan(name, {}, [])
    assert set(planned.changed_keys) == {*planned.setting.rows, "vte", "stata", "clesp_plus"}
    assert {job.config.dataset.name for job in planned.jobs} == {planned.setting.dataset}


def test_a_dry_run_shows_runs_figures_and_downloads_and_writes_nothing(command, refused):
    out = command("reproduce", "CIFAR10C", "--dry-run", "--methods", "Tent").out
    assert "15 runs" in out and "43.5" in out and "20.0" in out and "CIFAR-10-C.tar" in out and "16.2" not in out
    assert not list(Path().iterdir())
    assert "cifar10c" in refused("reproduce", "cifar10") and "roid" in refused("reproduce", "cifar10c", "--methods=roi")


def test_on_mock_data_it_runs_source_and_norm_first_resumes_and_passes_only_if_all_fits(command, monkeypatch):
    write_cifar(Path("data"), corruptions=CORRUPTIONS)
    mock = ("MODEL.MEMBERS", "python:helpers:network", "CORRUPTION.NUM_EX", 20, "RNG_SEED", 1)
    words = ("reproduce", "cifar10c", "--methods", "tent", *mock)
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}")
    first = command(*words)
    early, late = first.out.split("3 runs: 2 finished, 1 to do")
    assert "not comparable" in early and "\ntent " not in early and "\ntent " in late
    assert first.status == 2 and "Not reproduced: source, norm, tent" in first.err and "image count: 20" in late

    as_if_published = deepcopy(CIFAR)
    for made in (json.loads(path.read_text()) for path in Path("logs").rglob("results.json")):
        figure = as_if_published.rows[made["method"]]
        figure.mean, figure.errors = made["mean_error"], [domain["error"] for domain in made["domains"]]
    monkeypatch.setitem(literature().settings, "cifar10c", as_if_published)
    monkeypatch.setattr(published, "departures", lambda *_: [])
    again = command(*words)
    assert again.status == 0 and "3 finished, 0 to do" in again.out and again.out.count("reproduced") == 5
    as_if_published.rows["tent"].mean += 2.5
    assert "Not reproduced: tent." in command(*words).err


def test_a_report_cites_published_rows_only_beside_their_own_setting(command):
    for folder, batch in (("theirs", 200), ("other", 50)):
        Path(folder, "run").mkdir(parents=True)
        Path(folder, "run/results.json").write_text(json.dumps(official("roid", 16.4) | {"batch_size": batch}))
    outs = [command("report", name, "--published", "--no-plots", "--out", name).out for name in ("theirs", "other")]
    latex = Path("theirs/tables/table1.tex").read_text()
    assert "ROID (published) & 23.7 & 18.7" in latex and "& 20.3 & 16.2" in latex and "benchmark.md" in latex
    assert "Tent (published)" in outs[0] and "(published)" not in command("report", "theirs").out
    assert "(published)" not in outs[1] and "the setting differs. batch size: 50, not 200" in outs[1]


@pytest.mark.parametrize(("rounds", "verdict"), [(20, "reproduced"), (19, "not comparable")])
def test_a_figure_of_the_last_round_is_set_beside_that_round_alone(rounds, verdict):
    rows = {}
    for method, (early, last) in {"source": (43.5, 43.5), "tent": (20.0, 87.8)}.items():
        made, before = official(method, last), official(method, early)["domains"]
        by_round = [before] * (rounds - 1) + [made["domains"]]
        made["domains"] = [domain | {"round": n} for n, domains in enumerate(by_round, 1) for domain in domains]
        rows[method] = Row([Run(made, "")], "mean_logit")
    found = published.judge("cifar10c_csc", literature().settings["cifar10c_csc"], rows, dict.fromkeys(rows, ()))
    assert found.rows[1][1] == "87.80" and verdicts(found)["tent"] == verdict


@pytest.mark.parametrize("name", ["cifar10c_csc", "cifar100c_csc", "imagenetc_csc", "ccc"])
def test_each_long_sweep_has_its_published_rows_and_length(name):
    planned = reproduce.plan(name, {}, [])
    assert set(planned.changed_keys) == {*planned.setting.rows, "clesp_plus"}
    for config in (job.config for job in planned.jobs):
        if name == "ccc":
            assert config["CCC.PARTS"] * config["CORRUPTION.NUM_EX"] == 80_000 * config["TEST.BATCH_SIZE"]
        else:
            assert config["CORRUPTION.ROUNDS"] == 20 and config["MODEL.MEMBERS"] == planned.setting.members[:1]
