import csv
import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, python
from scipy import stats

from tta_plugins.report import statistics
from tta_plugins.report.statistics import paired_bootstrap

TEMPLATE = ROOT / "tests/stored/format1/run/results.json"


def write_run(name, errors, seed=1, **changes):
    record = json.loads(TEMPLATE.read_text()) | {"name": name, "seed": seed, "mean_error": float(np.mean(errors))}
    for domain, error in zip(record["domains"], errors, strict=True):
        domain |= {"error": error, "errors": {"vote": error + 1, "mean_prob": error + 2, "mean_logit": error}}
    for path, value in changes.items():
        *parents, last = [int(part) if part.isdigit() else part for part in path.split("__")]
        node = record
        for parent in parents:
            node = node[parent]
        node[last] = value
    folder = Path("logs", str(len(list(Path().glob("logs/*")))))
    folder.mkdir(parents=True)
    (folder / "results.json").write_text(json.dumps(record))
    return folder


@pytest.fixture
def report(command):
    def run(*words):
        outcome = command("report", "logs", "--out", "out", "--no-plots", *words)
        assert outcome.status == 0, outcome.err
        with open("out/report.csv") as file:
            return outcome.out, list(csv.DictReader(file))

    return run


def test_means_deviations_marks_and_the_best_in_bold(report):
    write_run("source", [40, 50])
    write_run("ours", [10, 60], labels_used=5, used_source_data=True)
    write_run("ours", [20, 58], seed=2, labels_used=5, used_source_data=True)
    out, rows = report()
    mean = next(row for row in rows if (row["name"], row["corruption"]) == ("ours", "mean"))
    assert (mean["error"], mean["sd"], mean["seeds"], mean["uses"]) == ("37.0", "2.8284", "2", "source data, labels")
    markdown = Path("out/report.md").read_text()
    assert (
        "| ours | **15.0** | 59.0 | **37.00** | 2.83 | 2 |" in markdown and "| source | 40.0 | **50.0** |" in markdown
    )
    assert "| ours | 1 | -10.00 |" in markdown and "Missing runs: source (seed 2)" in out
    assert report("--combine", "vote")[1][0]["error"] == "41.0"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"setting": "gradual"}, "setting"),
        ({"batch_size": 7}, "batch size"),
        ({"members__0__name": "other"}, "members"),
        ({"members__0__weights_hash": "0"}, "weights"),
        ({"domains__0__samples": 3}, "image count"),
        ({"stream__fingerprint": "0"}, "stream"),
        ({"stream__design__data": "0"}, "stream"),
        ({"stream__design__shuffle": True}, "stream"),
    ],
)
def test_runs_that_are_not_comparable_never_share_a_table(report, change, reason):
    write_run("a", [1, 2])
    write_run("b", [1, 2], **change)
    out, rows = report()
    assert {row["table"] for row in rows} == {"1", "2"} and f"the runs differ in {reason}." in out


def test_other_hyperparameters_are_another_row_and_a_copy_is_not_another_seed(report):
    for rate in (0.1, 0.2, 0.2):
        write_run("tent", [1, 2], hyperparameters={"OPTIM.LR": rate, "OPTIM.WD": 0})
    out, rows = report()
    assert {(row["name"], row["seeds"]) for row in rows} == {("tent (OPTIM.LR 0.1)", "1"), ("tent (OPTIM.LR 0.2)", "1")}
    assert "logs/2 repeats logs/1" in out


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 2}', "NaN", "edited", "mistyped"])
def test_a_damaged_record_is_named_and_skipped(report, text):
    write_run("good", [1, 2])
    path = write_run(
        "bad", [1, 2], **{"edited": {"mean_error": 0.5}, "mistyped": {"domains__0__errors": 3}}.get(text, {})
    )
    if text not in ("edited", "mistyped"):
        (path / "results.json").write_text(text)
    out, rows = report()
    assert f"Skipped: {path}/results.json is damaged" in out and {row["name"] for row in rows} == {"good"}


def test_names_stay_text_in_every_format(report):
    for name in ("<b>50%_&", "=1+1", "[a]|*b*\\$x^{2}#~"):
        write_run(name, [1, 2])
    _, rows = report()
    assert {row["name"] for row in rows} == {"<b>50%_&", "'=1+1", "[a]|*b*\\$x^{2}#~"}
    page = Path("out/report.html").read_text()
    assert "<b>" not in page and f"<td>{html.escape('<b>50%_&')}</td>" in page
    assert r"| &lt;b&gt;50%\_&amp; |" in Path("out/report.md").read_text()
    assert r"\textless{}b\textgreater{}50\%\_\& &" in Path("out/report.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(report):
    for name in ("source", "<b>50%_&", "[a]|*b*\\$x^{2}#~"):
        write_run(name, [1, 2])
    report()
    compiled = subprocess.run(
        ["pdflatex", "-halt-on-error", "out/report.tex"], capture_output=True, stdin=subprocess.DEVNULL
    )
    assert compiled.returncode == 0, compiled.stdout[-500:]


def test_fragments_have_proper_names_deviations_and_the_chosen_rows_and_columns(report, refused):
    for name, errors in {"source": [40, 50], "clesp_plus": [10, 60], "cotta": [30, 50]}.items():
        write_run(name, errors)
    write_run("clesp_plus", [20, 58], seed=2)
    write_run("source", [1, 2], setting="gradual")
    report("--rows", "CLESP+,source", "--columns", "mean,uses,seeds")
    first, summary = (Path(f"out/tables/{name}.tex").read_text() for name in ("table1", "summary"))
    rows = (
        r"Method & Mean & Seeds \\ \midrule CLESP+ & \textbf{37.00 $\pm$ 2.83} & 2 \\ Source & 45.00 & 1 \\ \bottomrule"
    )
    assert rows in first.replace("\n", " ") and r"\label{tab:demo-continual}" in first and "documentclass" not in first
    assert "Method & continual & gradual" in summary and r"2.83} & \textendash{} \\" in summary
    report("--rows", "cotta")
    assert {path.name for path in Path("out/tables").iterdir()} == {"table1.tex", "members1.tex"}
    assert "CoTTA & 30.0 & 50.0 & 40.00" in Path("out/tables/table1.tex").read_text()
    assert "Did you mean 'cotta'" in refused("report", "logs", "--rows", "cota")
    assert "Did you mean 'time'" in refused("report", "logs", "--columns", "tim")


def test_plots_have_truetype_fonts_error_bars_and_a_methods_own_colour(command, monkeypatch):
    from matplotlib.figure import Figure

    saved, save = [], Figure.savefig

    def keep(figure, path, **more):
        if path.name == "table1_stream.pdf":
            colours = {each.get_label().strip(): each[0].get_color() for each in figure.axes[0].containers}
            saved.append((figure.get_suptitle(), len(figure.axes[0].collections), colours["Tent"]))
            save(figure, path, **more)
        else:
            path.touch()

    monkeypatch.setattr(Figure, "savefig", keep)
    for name, errors, seed in [("tent", [10, 60], 1), ("tent", [20, 58], 2), ("source", [70, 80], 1)]:
        write_run(name, errors, seed)
    for words in (("--rows", "tent"), ()):
        assert command("report", "logs", "--out", "out", *words).status == 0
    pdf = Path("out/plots/table1_stream.pdf").read_bytes()
    assert saved[0] == saved[1] and saved[0][:2] == ("", 1) and b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_the_paired_test_matches_scipy():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 3, 15))
    expected = stats.ttest_rel(ours.mean(0), theirs.mean(0))
    assert statistics.paired_test(ours, theirs) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_the_bootstrap_has_the_variance_of_both_its_levels():
    values = np.random.default_rng(0).normal(size=(2, 15)) * [[1], [3]]
    resampled = statistics.Bootstrap(15).means(values)
    assert len(resampled) == 10_000 and resampled.mean() == pytest.approx(values.mean(), abs=0.02)
    assert resampled.var() == pytest.approx((values.mean(0).var() + values.var(0).mean() / 2) / 15, rel=0.05)


def test_plots_are_inside_the_page(demo, finish, command):
    finish(*demo("clesp_offline", "DESC", "$\\bad$_"))
    for name in ("source", "tent"):
        finish(*demo(name))
    assert command("report", "logs", "--out", "out").status == 0
    names = {path.stem.partition("_")[2] for path in Path("out/plots").glob("*.png")}
    names -= {"logged_loss", "logged_kept", "logged_rollback", "logged_answered_by_adapted", "windows"}
    assert names == {"stream", "cost", "reliability", "members", "row1_epochs", "row1_loss", "row1_validation"}
    links = re.findall(r'(?:src|href)="(.{5})', Path("out/report.html").read_text())
    assert links == ["data:"] * (1 + len(list(Path("out/plots").glob("*.png"))))  # and its icon


def test_report_and_help_never_import_torch():
    write_run("source", [1, 2])
    for words in (["report", "logs", "--out", "out", "--no-plots"], ["--help"]):
        outcome = python("-X", "importtime", ROOT / "benchmark.py", *words)
        assert outcome.returncode == 0 and not re.search(r"\| +torch$", outcome.stderr, re.MULTILINE)
    assert "numpy" not in outcome.stderr


def test_nothing_to_report_and_an_unknown_baseline_are_errors(refused):
    assert "no finished runs" in refused("report", ".")
    write_run("source", [1, 2])
    assert "Did you mean 'source'" in refused("report", "logs", "--baseline", "sorce")


def test_a_record_of_an_unknown_data_set_opens(report):
    write_run("source", [1, 2], dataset="svhn_c")
    assert "Error in %: svhn_c, continual" in report()[0]


def test_seeds_with_and_without_a_hash_of_their_code_get_a_note(report):
    write_run("mine", [1, 2])
    write_run("mine", [1, 3], seed=2, inputs={"method's code": "abc"})
    assert "mine: some seeds were recorded without a hash" in report()[0]


def test_the_paired_bootstrap_cancels_what_two_methods_share():
    assert paired_bootstrap(np.zeros((3, 15))) == (0, 0)
    by_seed = np.array([[1.0], [3.0]]).repeat(15, 1)  # a quarter of the resamples draw one seed twice
    assert paired_bootstrap(by_seed) == pytest.approx((1, 3))


def test_a_users_domains_keep_their_names_and_many_rounds_fit_a_page(report):
    names = {"domains__0__name": "no_rain", "domains__1__name": "mean"}
    path = write_run("tent", [10, 20], **names) / "results.json"
    record = json.loads(path.read_text())
    record["domains"] = [domain | {"round": number} for number in range(1, 41) for domain in record["domains"]]
    path.write_text(json.dumps(record))
    report()
    text = Path("out/report.md").read_text()
    assert "| no_rain | mean (domain) | mean |" in text
    assert re.findall(r"Round (\d+)", text) == [str(number) for number in (1, *range(4, 41, 4))]


def test_a_logarithmic_axis_says_so():
    from tta_plugins.report import figures

    axes = figures.new_axes(2, 2)
    axes.set(xlabel="images", ylabel="error (%)")
    figures.fit_axis(axes, [1, 50])
    figures._say_which_axes_are_logarithmic(axes.figure)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("images", "error (%), log scale")
