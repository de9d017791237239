import csv
import re
import zipfile
from pathlib import Path

import pytest

from tta_plugins import cli
from tta_plugins.config.files import read_overrides
from tta_plugins.report import figures
from tta_plugins.report.collect import collect
from tta_plugins.report.comparison import compare
from tta_plugins.report.plots import comparison_plots
from tta_plugins.run.runner import run
from tta_plugins.sweep.grid import plan_sweep, write_plans


@pytest.fixture(scope="module")
def swept(tmp_path_factory, demo_cache):
    folder = tmp_path_factory.mktemp("ablation")
    grid = "ROID.USE_WEIGHTING: [True, False], OPTIM.LR: [0.1, 0.001, 0.01]"
    batch_sizes = "{CFG: cfgs/demo/norm.yaml, GRID: {TEST.BATCH_SIZE: [50, 10], SAVE_DIR: '%s'}}" % (folder / "sizes")
    (folder / "s.yaml").write_text(
        f"CFGS: [cfgs/demo/roid.yaml, {batch_sizes}]\nGRID: {{{grid}, SAVE_DIR: {folder}/a}}"
    )
    words = ["CORRUPTION.TYPE=pixelate", "CORRUPTION.NUM_EX=200", "MODEL.MEMBERS=demo:wide", f"CKPT_DIR={demo_cache}"]
    jobs, _ = plan_sweep(str(folder / "s.yaml"), read_overrides([*words, "MIXED_PRECISION=True"]))
    write_plans(jobs)
    for job in jobs:
        run(job.config)
    return folder


def test_an_ablation_has_a_column_per_key_in_the_grids_order(swept, command):
    assert command("report", swept / "a", "--out", "out").status == 0
    ablation, main = (Path(f"out/tables/{name}1.tex").read_text() for name in ("ablation", "table"))
    assert r"Method & Use weighting & Learning rate & Mean" in ablation
    rows = re.findall(r"ROID & (\w+) & ([\d.]+) &", ablation)
    assert rows == [(flag, rate) for flag in ("True", "False") for rate in ("0.1", "0.001", "0.01")]
    labels = {re.search(r"label\{(.*)\}", text)[1] for text in (ablation, main)}
    assert len(labels | {"tab:demo-continual"}) == 3
    assert all(len(re.search(r"caption.*", text)[0]) < 300 for text in (ablation, main))
    assert [path.name for path in Path("out/plots").glob("ablation*.pdf")] == ["ablation1_optim_lr.pdf"]
    with open("out/report.csv") as file:
        assert {(line["ROID.USE_WEIGHTING"], line["OPTIM.LR"]) for line in csv.DictReader(file)} == set(rows)


def test_the_batch_size_can_be_ablated(swept, command):
    table = command("report", swept / "sizes").out.partition("Error (%) by batch size")[2].splitlines()
    assert [line.split()[1] for line in table[2:4]] == ["50", "10"]


def test_namesakes_get_markers_and_labels_of_their_own_beside_the_data(swept):
    (comparison,) = compare(collect(swept / "a", submissions=False)[0])
    plot = next(plot for plot in comparison_plots(comparison, None) if plot[0] == "stream")
    figures.save([plot], comparison, Path("plots/table"))
    figure = plot[2].figure
    figure.draw_without_rendering()
    (axes,), (legend,) = figure.axes, figure.legends
    assert (
        len({(each[0].get_color(), each[0].get_marker()) for each in axes.containers})
        == len({t.get_text() for t in legend.get_texts()})
        == 6
    )
    assert not legend.get_window_extent().overlaps(axes.get_window_extent())


def test_a_method_is_renamed_without_a_rerun(swept, command, refused):
    words = ("report", swept / "a", "--out", "out", "--no-plots", "--rename")
    assert command(*words, "roid=Ours & co", "--rows", "Ours & co").status == 0
    assert Path("out/tables/ablation1.tex").read_text().count(r"Ours \& co & ") == 6
    assert "Unknown row 'tent'" in refused(*words, "tent=x") and "no new name" in refused(*words, "roid")


def test_a_submission_has_one_table(swept):
    assert cli.main(["submit", str(swept / "a"), "--out", "a.zip"]) == cli.main(["verify", "a.zip"]) == 0
    lines = zipfile.ZipFile("a.zip").read("table.md").decode().splitlines()
    assert len(lines) == 2 + 6 and all(line.startswith("| ") for line in lines)
