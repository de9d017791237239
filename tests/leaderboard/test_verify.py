"""Forgeries by someone who mends every figure that depends on the change."""

import json
import shutil

import numpy as np
import pytest
import yaml
from helpers import ROOT

from tta_plugins import UserError
from tta_plugins.leaderboard.verify import check_run
from tta_plugins.metrics import scores
from tta_plugins.records import predictions, record
from tta_plugins.tasks.classification import Classification


def audit(folder, data_dir=None):
    config, predicted = ((folder / name).read_bytes() for name in (record.CONFIG, record.PREDICTIONS))
    return check_run(record.read(folder / record.RESULTS), config, predicted, data_dir)


def forge(run, change):
    run.config = yaml.safe_load((run.folder / record.CONFIG).read_text())
    change(run)
    for number, domain in enumerate(run.record["domains"]):
        columns = scores.select(run.predictions, run.predictions["domain"] == number)
        del domain["health"]
        domain["scores"] = {}
        domain |= scores.errors(columns, run.record["combine"])
        domain["diagnostics"] |= scores.member_diagnostics(columns, run.record["combine"])
    run.record["mean_error"] = scores.mean_error([domain["error"] for domain in run.record["domains"]])
    (run.folder / record.RESULTS).write_text(json.dumps(run.record))
    (run.folder / record.CONFIG).write_text(yaml.safe_dump(run.config))
    (run.folder / record.PREDICTIONS).write_bytes(predictions.to_bytes(run.predictions, Classification()))
    return run.folder


def delete_wrong_rows(run):
    run.predictions = scores.select(run.predictions, run.predictions["mean_logit"] == run.predictions["label"])


def swap_for_easier_images(run):
    run.predictions["index"][run.predictions["mean_logit"] != run.predictions["label"]] += 300


def always_right(run):
    run.predictions["mean_logit"] = run.predictions["label"]


def relabel(run):
    run.predictions["label"] = run.predictions["mean_logit"]


def hide_source_data(run):
    run.record["used_source_data"] = False
    del run.record["hyperparameters"]["SOURCE.NUM_SAMPLES"], run.record["inputs"]


def in_config(section, **values):
    return lambda run: run.config[section].update(values)


def in_record(**values):
    return lambda run: run.record.update(values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (delete_wrong_rows, "image count of gaussian_noise"),
        (swap_for_easier_images, "leave out images"),
        (always_right, "unanimous"),
        (relabel, "different labels"),
        (in_config("CORRUPTION", SEVERITY=[1]), "severities"),
        (in_config("CORRUPTION", TYPE=["contrast", "pixelate"]), "corruptions"),
        (in_config("CORRUPTION", NUM_EX=800), "'images'"),
        (in_config("CORRUPTION", ROUNDS="many"), "'rounds'"),
        (in_config("MODEL", MEMBERS=["demo:deep"]), "number of members"),
        (in_config("MODEL", MEMBERS=["demo:deep"] * 3), "a member is demo:wide"),
        (in_config("MODEL", MEMBERS=[1, 2, 3]), "wrong type"),
        (lambda run: run.record["domains"][0].update(severity=4), "the domains"),
        (lambda run: run.record["hyperparameters"].pop("MODEL.EPISODIC"), "MODEL.EPISODIC"),
        (lambda run: run.record["members"][0].update(published=True), "published"),
        (lambda run: run.record["stream"].update(official_data=True), "official"),
        (in_record(time_limit={"speed": 1.0, "cost": "time"}), "the time limit"),
        (in_record(labels_used=3), "labels_used"),
        (in_record(name="clesp"), "the name"),
        (in_record(precision="bfloat16"), "precision"),
        (hide_source_data, "used_source_data"),
    ],
)
def test_online(demo, finish, change, message):
    run = finish(*demo("eata", "SOURCE.NUM_SAMPLES", 50, "TEST.SHUFFLE", True))
    with pytest.raises(UserError, match=message):
        audit(forge(run, change))


def in_domain(**values):
    return lambda run: run.record["domains"][0].update(values)


def hide_labels(run):
    run.record["labels_used"] = run.record["domains"][0]["labels_used"] = 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            in_domain(source_errors=dict.fromkeys(("vote", "mean_logit", "mean_prob"), 99.0), source_error=99.0),
            "source_errors",
        ),
        (in_domain(source_error=99.0), "source_error of"),
        (in_domain(source_member_errors=[99.0] * 3), "source_member_errors"),
        (in_domain(best_epoch={"epoch": 1, "error": 0.5}), "best_epoch"),
        (in_domain(kept_epoch=7), "kept_epoch"),
        (hide_labels, "labels_used"),
    ],
)
def test_offline(demo, finish, change, message):
    words = ("SETTING", "offline", "OFFLINE.STOP", "accuracy", "OFFLINE.EPOCHS", 1, "CORRUPTION.TYPE", "contrast")
    with pytest.raises(UserError, match=message):
        audit(forge(finish(*demo("tent", *words)), change))


@pytest.mark.parametrize(
    "words",
    [
        ("SETTING", "offline", "OFFLINE.STOP", "loss", "CORRUPTION.NUM_EX", -1, "OFFLINE.EPOCHS", 1),
        ("SETTING", "mixed_domains_correlated", "TEST.DELTA_DIRICHLET", 1, "CORRUPTION.ROUNDS", 2),
        ("SETTING", "gradual", "CORRUPTION.SHUFFLE_ORDER", True, "CORRUPTION.TYPE", "clean,contrast"),
        ("PEER", "cotta", "CORRUPTION.SEVERITY", "5,4", "CORRUPTION.SUBSET", "balanced", "MODEL.ARCH", "demo:wide"),
        ("PEER", "marsden", "SETTING", "correlated", "TEST.CLEAN_AFTER", True, "MIXED_PRECISION", True),
    ],
)
def test_honest_runs_pass_with_and_without_the_data(demo, finish, tmp_path, words):
    folder = finish(*demo("norm", *words)).folder
    assert set(audit(folder, tmp_path)) < set(audit(folder))


@pytest.mark.parametrize("name", ["tent", "clesp_plus", "clesp_offline"])
def test_a_run_on_real_images_passes(name):
    assert audit(ROOT / "tests/real_runs" / name)


def test_a_stored_offline_run_has_its_source_errors_checked(tmp_path):
    folder = shutil.copytree(ROOT / "tests/real_runs/clesp_offline", tmp_path / "run")
    content = json.loads((folder / record.RESULTS).read_text())
    content["domains"][0]["source_errors"]["mean_logit"] += 5
    (folder / record.RESULTS).write_text(json.dumps(content))
    with pytest.raises(UserError, match="source_errors"):
        audit(folder)


def test_verify_says_what_it_checked_and_what_not(command):
    checked, _, unchecked = command("verify", ROOT / "tests/stored/format1/submission.zip").out.partition("Not checked")
    assert "every error" in checked and "the labels, without --data-dir" in unchecked


def test_ties_and_agreement_by_hand():
    members = np.array([[1, 1, 1, 1], [1, 1, 2, 2], [1, 1, 2, 3], [0, 1, 2, 3]])
    columns = dict.fromkeys(("vote", "mean_logit", "mean_prob", "label"), members[:, 0]) | {"members": members}
    found = scores.member_diagnostics(columns, "vote")
    assert (found["tie_rate"], found["agreement"]) == (50, 25)


def test_verify_notices_edits_to_the_method_and_its_cost(demo, finish):
    run = finish(*demo("roid"))
    config, predicted = ((run.folder / name).read_bytes() for name in (record.CONFIG, record.PREDICTIONS))
    check_run(run.record, config, predicted, None)
    edits = {
        "OPTIM.LR": lambda found: found["hyperparameters"].pop("OPTIM.LR"),
        "ROID.TEMPERATURE": lambda found: found["hyperparameters"].pop("ROID.TEMPERATURE"),
        "'scores'": lambda found: found["domains"][0]["scores"].update(ece=1.0),
        "no revision 7": lambda found: found.update(revision=7),
        "trained_parameters is 0": lambda found: found.update(trained_parameters=0),
        "passes is": lambda found: found["passes"].update(forward=0.5),
    }
    for message, edit in edits.items():
        edit(edited := json.loads(json.dumps(run.record)))
        with pytest.raises(UserError, match=message):
            check_run(edited, config, predicted, None)
