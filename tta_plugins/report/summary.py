"""What a command prints when it closes."""

from collections.abc import Iterable, Sequence
from typing import Any

from tta_plugins.metrics.scores import SCORES, mean_error
from tta_plugins.names import domain_title, plain_name
from tta_plugins.records.record import Record, caveat, method_notes, revision_mark
from tta_plugins.report.comparison import AVERAGED
from tta_plugins.report.formats import Grid, printable
from tta_plugins.tasks.registry import metric_of_entry, task_of_record

HEADER = [*AVERAGED, "collapsed", "hurts"]
NOTE = (
    "In %: predictions changed from the source's, mean confidence, and the spread over the classes. Kappa is the "
    "members' agreement beyond chance. The last two count domains. These are no errors: see docs/explanation/health.md."
)


def means(domains: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    """A record from before these were kept has none."""
    return {name: mean_error([domain.get("health", {}).get(name) for domain in domains]) for name in AVERAGED}


def _count(domains: Sequence[dict[str, Any]], metric: str, value: object) -> str:
    judged = [domain["health"][metric] == value for domain in domains if metric in domain.get("health", {})]
    return f"{sum(judged)} of {len(judged)}" if judged else "-"


def cells(domains: Sequence[dict[str, Any]]) -> list[str]:
    figures = [
        "-" if value is None else f"{value:.{2 if name == 'kappa' else 1}f}" for name, value in means(domains).items()
    ]
    return [*figures, _count(domains, "collapsed", True), _count(domains, "verdict", "hurts")]


def _figures(record: Record, domain: dict[str, Any]) -> list[tuple[str, float | None]]:
    """Each with its heading. The first domain decides which scores are shown."""
    metric, shown = task_of_record(record).metric, record["domains"][0].get("scores", {})
    figures = [(f"{metric.word} ({record['combine']})", domain[metric.name])]
    if record["setting"] == "offline":
        figures += [("source", domain["source_error"]), ("best epoch", domain["best_epoch"]["error"])]
    if "clean_error" in domain:
        figures.append(("clean after", domain["clean_error"]))
    design = record["stream"]["design"]
    scores = {name: score for name, score in SCORES.items() if score.is_shown(design) and name in shown}
    figures += [(score.heading, domain.get("scores", {}).get(name)) for name, score in scores.items()]
    return [*figures, *zip((each["name"] for each in record["members"]), domain[f"member_{metric.name}s"], strict=True)]


def closing_table(record: Record) -> Grid:
    domains, rounds = record["domains"], record["stream"]["design"]["rounds"]
    groups = [(domain_title(domain["name"], domain["severity"]), [domain]) for domain in domains]
    if rounds > 1:
        groups = [(f"round {n}", [domain for domain in domains if domain["round"] == n]) for n in range(1, rounds + 1)]
    if 0 < len(hardest := [domain for domain in domains if domain["severity"] == 5]) < len(domains):
        groups.append(("mean at 5", hardest))
    rows, notes = [], [*method_notes(record), caveat(record)]
    for title, group in (*groups, ("mean", domains)):
        columns = zip(*(_figures(record, domain) for domain in group), strict=True)
        values = [mean_error([value for _, value in column]) for column in columns]
        rows.append([title, *("-" if value is None else f"{value:.2f}" for value in values)])
    if record["setting"] == "offline":
        notes.append(f"The best epoch is chosen with evaluation labels. Stopping used {record['labels_used']} labels.")
    name, word = plain_name(record["name"]) + revision_mark(record), task_of_record(record).metric.word
    title = f"{name}, {record['setting']}: {word} in %; {record['seconds']:.1f} s of adaptation"
    header = ["domain", *(heading for heading, _ in _figures(record, domains[0]))]
    return Grid(title, header, rows, [note for note in notes if note])


def closing_text(record: Record) -> str:
    """Domains without labels get their label-free metrics."""
    grids = [closing_table(record)] if record["mean_error"] is not None else []
    if unlabelled := [domain for domain in record["domains"] if domain["error"] is None]:
        rows = [[domain_title(domain["name"], domain["severity"]), *cells([domain])] for domain in unlabelled]
        title = f"{plain_name(record['name'])}{revision_mark(record)}: label-free metrics"
        grids.append(Grid(title, ["domain", *HEADER], rows, [NOTE]))
    return "\n\n".join(grid.to_text() for grid in grids)


def entry_lines(entries: Iterable[dict[str, Any]]) -> str:
    """The entries of a submission's manifest."""
    lines = []
    for entry in entries:
        verdict = "departs from" if entry["departures"] else "meets"
        metric = metric_of_entry(entry)
        figure = f"{entry[f'mean_{metric.name}']:.2f}{metric.unit}"
        summary = f"{figure} over {len(entry['seeds'])} seed(s); {verdict} the track {entry['track']}"
        lines += [f"{entry['name']}: {summary}", *(f"  {line}" for line in entry["departures"])]
        lines += [f"  {entry[name]}" for name in ("note", "tuning") if entry.get(name)]
    return "\n".join(map(printable, lines))
