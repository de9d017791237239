"""A comparison: the runs of one table, in rows of seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tta_plugins.compat.records import scores_of_domain
from tta_plugins.data.registry import facts_of
from tta_plugins.protocols.scores import SCORES
from tta_plugins.results import tuning
from tta_plugins.results.record import Record


@dataclass(frozen=True)
class Run:
    record: Record
    origin: str
    submission: str = ""  # who submitted it, if it comes from an archive
    track: str = ""
    unchecked: tuple[str, ...] = ()  # what verification could not derive
    predictions: bytes = b""  # if it comes from an archive; else they lie in `origin`
    place: tuple[int, ...] = ()  # in the grid of the sweep that planned it
    grid_keys: tuple[str, ...] = ()


@dataclass
class Row:
    """One method with one set of hyperparameters: a run per seed."""

    name: str
    runs: list[Run]
    combine: str
    renamed: str = ""  # what a report calls its method

    @property
    def records(self) -> list[Record]:
        return [run.record for run in self.runs]

    @property
    def seeds(self) -> list[int]:
        return [record["seed"] for record in self.records]

    def error(self, domain: dict[str, Any]) -> float:
        return domain["error"] if self.combine == self.runs[0].record["combine"] else domain["errors"][self.combine]

    def by_corruption(self, names: Sequence[str], figure: Any = None) -> np.ndarray:
        """(runs, corruptions) of `figure`, by default the error. Severities and rounds are averaged."""
        table = []
        for record in self.records:
            values = defaultdict(list)
            for domain in labelled(record):
                values[domain["name"]].append((figure or self.error)(domain))
            table.append([sum(values[name]) / len(values[name]) for name in names])
        return np.array(table)

    def mean_errors(self) -> np.ndarray:
        return np.array([np.mean([self.error(domain) for domain in labelled(record)]) for record in self.records])

    def seed_note(self) -> str:
        """Why its deviation over seeds says less than it seems to, if so."""
        if len(self.runs) < 2 or len({record["stream"]["fingerprint"] for record in self.records}) > 1:
            return ""
        if self.records[0]["setting"] == "offline":  # its seed draws the splits
            return ""
        varies = not labelled(self.records[0]) or np.ptp(self.mean_errors())
        effect = "only the method's own random draws" if varies else "nothing, and the sd is 0"
        return f"Its seeds all met the same images in the same order, so they vary {effect}. Set TEST.SHUFFLE True."

    def tuning_note(self) -> str:
        return tuning.describe(self.records[0]["tuning"]) if "tuning" in self.records[0] else ""

    def member_errors(self, field_name: str = "member_errors") -> np.ndarray:
        return np.mean([domain[field_name] for record in self.records for domain in labelled(record)], axis=0)

    def scores(self, name: str) -> np.ndarray:
        """One per run, averaged over its domains. Empty unless every run has it."""
        score, found = SCORES[name], []
        for record in self.records:
            of_domains = [scores_of_domain(domain).get(name) for domain in labelled(record)]
            whole = np.mean(of_domains) if of_domains and None not in of_domains else None  # type: ignore[arg-type]
            found.append(score.of_record(record) if score.of_record else whole)
        first = self.records[0]
        under_another_rule = score.follows_rule and self.combine != first["combine"] and len(first["members"]) > 1
        return np.array([] if None in found or under_another_rule else found)

    def mean_of(self, field_name: str) -> float:
        return float(np.mean([record[field_name] for record in self.records]))


@dataclass(frozen=True)
class CitedRow:
    """From the literature, and not from a run."""

    name: str
    errors: dict[str, float]  # by corruption, and "mean"
    citations: tuple[str, ...]


@dataclass
class Comparison:
    facts: dict[str, Any]  # what all its runs share
    marks: dict[str, Any]  # what none of them contradicts
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    cited: list[CitedRow] = field(default_factory=list)

    @property
    def example(self) -> Record:
        return self.rows[0].records[0]

    @property
    def has_labels(self) -> bool:
        return bool(labelled(self.example))

    @property
    def corruptions(self) -> list[str]:
        present = dict.fromkeys(domain["name"] for domain in labelled(self.example))
        listed = self.example["stream"]["design"]["corruptions"]
        return [name for name in dict.fromkeys([*listed, *present]) if name in present]

    @property
    def shown_scores(self) -> list[str]:
        """Those that its protocol is about."""
        applying = [name for name in SCORES if any(len(row.scores(name)) for row in self.rows)]
        return [name for name in applying if SCORES[name].always_shown]

    @property
    def title(self) -> str:
        design = self.example["stream"]["design"]
        images = "all images" if design["images"] == -1 else f"{design['images']:,} images per domain"
        if design.get("offset"):
            images += f" after the first {design['offset']:,}"
        parts = [facts_of(self.facts["data set"]).title, self.facts["setting"]]
        if any(design["severities"]):
            parts.append(f"severity {' '.join(map(str, design['severities']))}")
        if design["rounds"] > 1:
            parts.append(f"{design['rounds']} rounds")
        if limit := self.facts["time limit"]:
            parts.append(f"stream speed {limit['speed']:g} by {limit['cost']}")
        if unknown := self.facts["unknown classes"]:
            share = f" at {unknown['share']:.0%}" if unknown["share"] else ""
            parts.append(f"unknown {' and '.join(unknown['classes']) or 'classes'}{share}")
        return ", ".join([*parts, images, f"batch {self.facts['batch size']}"])


def labelled(record: Record) -> list[dict[str, Any]]:
    return [domain for domain in record["domains"] if domain["error"] is not None]
