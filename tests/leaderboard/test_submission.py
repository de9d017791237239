import hashlib
import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import CIFAR, ROOT, Payload, write_cifar

from tta_plugins import UserError
from tta_plugins.leaderboard import robustbench, submission, tracks
from tta_plugins.names import CORRUPTIONS

STORED = ROOT / "tests/stored/format1"
CREDITS = dict.fromkeys(("authors", "paper", "link", "venue"), "")


def rewrite(change, rehash=True):
    """The stored submission, after a forger who may also know to mend the hashes."""
    with zipfile.ZipFile(STORED / "submission.zip") as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    change(contents)
    if rehash:
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in contents.items() if name != "manifest.json"}
        edit("manifest.json", lambda manifest: manifest.update(files=hashes))(contents)
    with zipfile.ZipFile("edited.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return "edited.zip"


def edit(name, change):
    def apply(contents):
        value = json.loads(contents[name])
        change(value)
        contents[name] = json.dumps(value).encode()

    return apply


def lower_errors(record):
    record["domains"][0]["error"] -= 1
    record["mean_error"] -= 0.5


def drop_a_domain(record):
    record.update(domains=record["domains"][:1], mean_error=record["domains"][0]["error"])


def pickled(contents):
    columns = dict(np.load(io.BytesIO(contents["runs/1/predictions.npz"])))
    np.savez(buffer := io.BytesIO(), **columns | {"label": np.array([Payload()])})
    contents["runs/1/predictions.npz"] = buffer.getvalue()


def test_what_format_1_stored_still_opens(command):
    assert "Verified 1 run" in command("verify", STORED / "submission.zip").out
    assert command("submit", STORED / "run", "--out", "again.zip").status == 0


def test_submit_verify_and_a_leaderboard(demo, finish, command, refused):
    errors = [finish(*demo("tent", "RNG_SEED", seed, "TEST.SHUFFLE", True)).record["mean_error"] for seed in (1, 2)]
    out = command("submit", "logs", "--out", "board/a.zip", "--authors", "Lab A").out
    assert "seeds: 1 2, not 1 2 3 4 5" in out and "batch size: 100, not 200" in out
    assert "exists already" in refused("submit", "logs", "--out", "board/a.zip")
    (entry,) = submission.verify(Path("board/a.zip"))[0]["entries"]
    assert entry["row"].endswith(f"| {np.mean(errors):.1f}&plusmn;{np.std(errors, ddof=1):.2f} |")
    shutil.copy(rewrite(edit("runs/1/results.json", lower_errors)), "board/forged.zip")
    out = command("report", "board").out
    assert "tent (Lab A: a.zip) departs from cifar10c-continual" in out and "Skipped: board/forged.zip" in out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edit("runs/1/results.json", lower_errors), "but the predictions give"),
        (edit("runs/1/results.json", drop_a_domain), "the record leaves out"),
        (edit("runs/1/results.json", lambda record: record.update(batch_size=200)), "TEST.BATCH_SIZE is 200"),
        (edit("manifest.json", lambda manifest: manifest["entries"][0].update(mean_error=1.0)), "'mean_error'"),
        (edit("manifest.json", lambda manifest: manifest["entries"][0].update(departures=[])), "'departures'"),
        (edit("manifest.json", lambda manifest: manifest.update(format=2)), "newer release"),
        (edit("manifest.json", lambda manifest: manifest.pop("entries")), "missing required field `entries`"),
        (lambda contents: contents.update({"table.md": b"| 1.0 |"}), "table.md does not match"),
        (lambda contents: contents.update({"../escape": b""}), "leads out"),
        (lambda contents: contents.update({"runs/1/config.yaml": b" " * 17 * 2**20}), "larger than 16 MiB"),
        (lambda contents: contents.update({"runs/1/config.yaml": b"a: &x [1]\nb: *x"}), "aliases"),
        (lambda contents: contents.pop("runs/1/predictions.npz"), "is missing"),
        (pickled, "cannot be read"),
    ],
)
def test_verify_catches(refused, change, message):
    assert message in refused("verify", rewrite(change))
    assert [path.name for path in Path().iterdir()] == ["edited.zip"]


def test_verify_catches_a_changed_file_and_what_is_no_archive(refused):
    assert "was changed" in refused("verify", rewrite(edit("runs/1/results.json", lower_errors), rehash=False))
    Path("page.zip").write_text("<html>")
    assert "not a readable zip" in refused("verify", "page.zip")


def test_labels_are_checked_against_local_data(finish, command, refused):
    folder = write_cifar(Path("data"))
    finish(*CIFAR, "CORRUPTION.NUM_EX", 20)
    command("submit", "logs", "--out", "a.zip")
    assert "labels match" in command("verify", "a.zip", "--data-dir", "data").out
    np.save(folder / "labels.npy", np.zeros(50_000, dtype=np.uint8))
    assert "labels of fog differ" in refused("verify", "a.zip", "--data-dir", "data")
    assert "there is no" in refused("verify", "a.zip", "--data-dir", "elsewhere")


def standard_record(cells, seed=1, **changes):
    record = json.loads((STORED / "run/results.json").read_text())
    record["stream"]["official_data"] = True
    domains = [
        {"name": name, "severity": level, "round": 1, "samples": 10_000, "error": 10.0 * level} for name, level in cells
    ]
    return record | {"dataset": "cifar10c", "batch_size": 200, "seed": seed, "domains": domains} | changes


def test_a_track_is_met_or_the_departure_is_exact():
    cells = [(name, 5) for name in CORRUPTIONS]
    assert tracks.departures([standard_record(cells, seed) for seed in range(1, 6)], "cifar10c-continual") == []
    found = tracks.departures([standard_record(cells[::-1], seed) for seed in range(1, 6)], "cifar10c-episodic")
    assert [line.partition(":")[0] for line in found] == ["setting", "corruption order"]


def test_robustbenchs_format():
    cells = [*robustbench.CELLS, ("clean", 0)]
    folder = robustbench.export(standard_record(cells), CREDITS, Path("model_info"))
    info = json.loads((folder / "tent.json").read_text())
    assert (folder, info["clean_acc"], info["corruptions_acc"]) == (
        Path("model_info/cifar10/corruptions"),
        "100.00",
        "70.00",
    )
    counted = standard_record(cells, method="new", passes={"forward": 2.5})
    assert robustbench.model_info(counted, CREDITS)["number_forward_passes"] == 8  # three members
    lines = (folder / "unaggregated_results.csv").read_text().splitlines()
    assert [line.split(",")[:3] for line in lines] == [
        ["", *["gaussian_noise"] * 2],
        ["", "1", "2"],
        ["tent", "0.9", "0.8"],
    ]
    with pytest.raises(UserError, match="lacks 1 of them, such as clean"):
        robustbench.model_info(standard_record(cells[:-1]), CREDITS)


def test_robustbenchs_format_refuses_less_before_writing(refused):
    assert "RobustBench" in refused("submit", STORED / "run", "--out", "a.zip", "--robustbench", "info")
    assert list(Path().iterdir()) == []
