"""Published rows for a report's tables."""

from dataclasses import replace

from tta_plugins.built_in import TITLES
from tta_plugins.catalogue import CORRUPTIONS
from tta_plugins.results.comparison import CitedRow, Comparison
from tta_plugins.results.published.settings import citations, departures, literature


def _title(row: str) -> str:
    return TITLES.get(row) or f"{TITLES[row.removesuffix('_ensemble')]}, prompt ensemble"


def with_published_rows(comparison: Comparison) -> Comparison:
    """Where its setting is a published one. Otherwise a note says how it departs from the nearest."""
    settings = [each for each in literature().settings.values() if each.dataset == comparison.facts["data set"]]
    if not settings:
        return replace(comparison, notes=[*comparison.notes, "There are no published rows for this data set."])
    records = [record for row in comparison.rows for record in row.records]
    found = [list(dict.fromkeys(line for record in records for line in departures(record, each))) for each in settings]
    differences, setting = min(zip(found, settings, strict=True), key=lambda pair: len(pair[0]))
    if differences:
        note = f"No published rows, since the setting differs. {'; '.join(differences)}."
        return replace(comparison, notes=[*comparison.notes, note])
    cited = [
        CitedRow(
            f"{_title(name)} (published)",
            dict(zip(CORRUPTIONS, figure.errors, strict=False)) | {"mean": figure.mean},
            tuple(citations([figure]).values()),
        )
        for name, figure in setting.rows.items()
    ]
    zero_shot = "prompts" in comparison.marks
    notes = ["Each published row has its own paper's prompts, which may not be these."] if zero_shot else []
    return replace(comparison, cited=cited, notes=[*comparison.notes, *notes])
