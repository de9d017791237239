"""Submissions: one zip archive of finished runs. Reading one never writes a file or runs its code."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from tta_plugins.errors import UserError, explaining, first_line
from tta_plugins.leaderboard import tracks
from tta_plugins.leaderboard.manifest import Manifest, schema
from tta_plugins.leaderboard.verify import check_run
from tta_plugins.metrics.derived import same
from tta_plugins.migrate.records import table_by_entry, upgraded_entry
from tta_plugins.records import record
from tta_plugins.report.comparison import Row, Run, compare, labelled
from tta_plugins.report.formats import Grid, markdown_table, markdown_text
from tta_plugins.tasks.registry import metric_of_entry
from tta_plugins.utils.files import replacing

FORMAT = 1
MANIFEST, SCHEMA, TABLE = "manifest.json", "manifest.schema.json", "table.md"
MOST_BYTES, MOST_TEXT_BYTES, MOST_FILES = 512 * 2**20, 16 * 2**20, 10_000
_RUN_FILES = (record.CONFIG, record.RESULTS, record.PREDICTIONS)


def _figures(row: Row) -> dict[str, Any]:
    """What an entry says that follows from its runs."""
    errors, first = row.means, row.records[0]
    members = [{"name": member["name"], "weights_hash": member["weights_hash"]} for member in first["members"]]
    cell = f"{errors.mean():.1f}" + (f"&plusmn;{errors.std(ddof=1):.2f}" if len(errors) > 1 else "")
    architecture = markdown_text(" + ".join(member["name"] for member in members))
    table = f"| Architecture | {markdown_text(first['name'])} |\n|---|---|\n| {architecture} | {cell} |"
    encoder = first["hyperparameters"].get("MODEL.ENCODER")
    return {
        "seeds": row.seeds,
        f"mean_{first['metric']}": float(errors.mean()),
        "members": members,
        "row": table,
        "note": " ".join(filter(None, [row.seed_note(), encoder and f"It uses the encoder {encoder}."])),
        "tuning": row.tuning_note(),
    }


def _table(entries: Sequence[dict[str, Any]]) -> bytes:
    rows = []
    for entry in entries:
        departs = [f"Departs from the track. {'; '.join(entry['departures'])}."] if entry["departures"] else []
        notes = " ".join(filter(None, [entry.get("note"), entry.get("tuning"), *departs]))
        error = entry["row"].rpartition("| ")[2].removesuffix(" |").replace("&plusmn;", " ± ")
        members = " + ".join(member["name"] for member in entry["members"])
        rows.append([entry["name"], members, entry["track"], error, str(len(entry["seeds"])), notes])
    metrics = " or ".join(dict.fromkeys(metric_of_entry(entry).heading for entry in entries))
    header = ["Method", "Architecture", "Track", f"{metrics} (%)", "Seeds", "Notes"]
    return f"{markdown_table(Grid('', header, rows))}\n".encode()


def _checked_run(contents: dict[str, bytes], folder: str, data_dir: Path | None) -> Run:
    if missing := [name for name in _RUN_FILES if f"{folder}/{name}" not in contents]:
        raise UserError(f"{folder}/{missing[0]} is missing")
    config, results, predicted = (contents[f"{folder}/{name}"] for name in _RUN_FILES)
    with explaining(folder, UserError):
        found = record.parse(results, record.RESULTS)
        if not labelled(found):
            raise UserError("it has no labels, so no error")
        return Run(found, folder, unchecked=tuple(check_run(found, config, predicted, data_dir)), predictions=predicted)


def pack(runs: Sequence[Run], path: Path, track: str | None, credits: dict[str, str]) -> list[dict[str, Any]]:
    """Each run's origin is its folder. Returns the manifest's entries."""
    contents, entries = {SCHEMA: schema()}, []
    for row in (row for comparison in compare(runs) for row in comparison.rows):
        folders = []
        for run in row.runs:
            local = {f"{run.origin}/{name}": Path(run.origin, name).read_bytes() for name in _RUN_FILES}
            _checked_run(local, run.origin, None)
            folders.append(f"runs/{len(contents) // len(_RUN_FILES) + 1}")
            contents |= {f"{folders[-1]}/{name}": local[f"{run.origin}/{name}"] for name in _RUN_FILES}
        chosen = track or tracks.nearest_track(row.records[0])
        departures = tracks.departures(row.records, chosen)
        entries.append({"name": row.name, "track": chosen, "departures": departures, "runs": folders} | _figures(row))
    contents[TABLE] = _table(entries)
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    manifest = {"format": FORMAT, **credits, "entries": entries, "files": hashes}
    contents[MANIFEST] = json.dumps(manifest, indent=1).encode()
    _require_within_limits({name: len(content) for name, content in contents.items()})
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return entries


def _require_within_limits(sizes: dict[str, int]) -> None:
    if len(sizes) > MOST_FILES or sum(sizes.values()) > MOST_BYTES:
        raise UserError(f"a submission holds at most {MOST_FILES:,} files and {MOST_BYTES >> 20} MiB")
    for name, size in sizes.items():
        if not name.endswith(".npz") and size > MOST_TEXT_BYTES:
            raise UserError(f"{name} is larger than {MOST_TEXT_BYTES >> 20} MiB")


def _unzip(path: Path) -> dict[str, bytes]:
    unreadable = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError
    with explaining("it is not a readable zip archive", *unreadable), zipfile.ZipFile(path) as archive:
        items = [item for item in archive.infolist() if not item.is_dir()]
        sizes = {item.filename: item.file_size for item in items}
        _require_within_limits(sizes)
        if len(sizes) < len(items) or any(item.compress_type > zipfile.ZIP_DEFLATED for item in items):
            raise UserError("it names a file twice, or is compressed with something other than deflate")
        for name in sizes:
            if name.startswith("/") or "\\" in name or ".." in name.split("/"):
                raise UserError(f"the path {name!r} leads out of the archive")
        return {name: archive.open(name).read(size + 1) for name, size in sizes.items()}


def _manifest(contents: dict[str, bytes]) -> dict[str, Any]:
    try:
        manifest = json.loads(contents[MANIFEST])
        if isinstance(manifest, dict) and isinstance(manifest.get("format"), int) and manifest["format"] > FORMAT:
            raise ValueError(f"its format {manifest['format']} needs a newer release of tta_plugins")
        msgspec.convert(manifest, Manifest)
    except KeyError as error:
        raise UserError(f"it has no {MANIFEST}") from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UserError(f"{MANIFEST} is not valid: {first_line(error)[:200]}") from error
    for name in sorted((contents.keys() | manifest["files"].keys()) - {MANIFEST}):
        if name not in contents or hashlib.sha256(contents[name]).hexdigest() != manifest["files"].get(name):
            raise UserError(f"{name!r} was changed, added or removed after the manifest was written")
    return manifest


def _checked_entry(entry: dict[str, Any], runs: list[Run]) -> None:
    rows = [row for comparison in compare(runs) for row in comparison.rows]
    if len(rows) != 1 or len(rows[0].runs) != len(runs):
        raise UserError(f"the runs of {entry['name']!r} are not different seeds of one experiment")
    if entry["track"] not in tracks.TRACKS:
        raise UserError(f"there is no track {entry['track']!r}")
    recomputed = _figures(rows[0]) | {"departures": tracks.departures(rows[0].records, entry["track"])}
    if not entry["name"].startswith((rows[0].first["name"], rows[0].method_name)):
        raise UserError(f"the entry {entry['name']!r} holds runs of {rows[0].records[0]['name']!r}")
    for name, value in recomputed.items():
        stated = upgraded_entry(entry, recomputed["note"]).get(name)
        if not same(stated, value):
            raise UserError(f"the manifest's '{name}' for {entry['name']!r} is {stated!r}, but the runs give {value!r}")


def verify(path: Path, data_dir: Path | None = None) -> tuple[dict[str, Any], list[Run]]:
    """The manifest and the runs of a submission in which every error follows from the predictions."""
    try:
        contents = _unzip(path)
        manifest = _manifest(contents)
        runs, submitter = [], f"{manifest['authors']}: {path.name}" if manifest["authors"] else path.name
        for entry in manifest["entries"]:
            seeds = [replace(_checked_run(contents, name, data_dir), origin=f"{path}/{name}") for name in entry["runs"]]
            _checked_entry(entry, seeds)
            runs += [replace(run, submission=submitter, track=entry["track"]) for run in seeds]
        entries = manifest["entries"]
        if contents.get(TABLE) not in (_table(entries), table_by_entry(entries, markdown_text)):
            raise UserError(f"{TABLE} does not match the manifest")
    except UserError as error:
        raise UserError(f"{path} fails verification: {str(error).rstrip('.')}.") from error
    return manifest, runs
