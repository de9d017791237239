"""Small rules about paths, files and processes that the whole package follows."""

import csv
import hashlib
import io
import json
import multiprocessing
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.context import ForkServerContext
from pathlib import Path, PurePosixPath
from typing import Any

from tta_plugins.errors import UserError


def user_path(text: str | Path) -> Path:
    return Path(os.path.expanduser(text))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        scratch.replace(path)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps it
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"Cannot write {path}: {cause.strerror or cause}. What was saved before is kept.") from error
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path, name: str = "*") -> None:
    """What a killed process left of `replacing`. Only for the holder of the lock on those files."""
    for path in folder.rglob(f".{name}.*.part"):
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Iterable[Iterable[Any]], **dialect: Any) -> None:
    writer = csv.writer(text := io.StringIO(), **dialect)
    writer.writerows([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    with replacing(path) as scratch:  # a file's name keeps its bytes, whatever their encoding
        scratch.write_text(text.getvalue(), encoding="utf-8", errors="surrogateescape", newline="")


def fingerprint(*parts: Any) -> str:
    """A short hash of bytes, or of anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from reading a CSV cell as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def path_cell(name: str) -> str:
    """A relative path that no spreadsheet reads as a formula, and that still names its file."""
    return name if spreadsheet_text(name) == name else f"./{name}"


def safe_name(text: str) -> str:
    return re.sub(r"\W+", "-", text, flags=re.ASCII).strip("-")[:40]


def distinct_stems(names: Sequence[str]) -> list[str]:
    """The names without their suffixes, but `a.jpg` and `a.png` keep theirs. No two are one on any file system."""
    stems = [PurePosixPath(name).with_suffix("").as_posix() for name in names]
    claims, taken = Counter(stem.casefold() for stem in stems), set()
    for place, name in enumerate(names):
        stem = stems[place] if claims[stems[place].casefold()] == 1 else name
        while stem.casefold() in taken:
            stem += "_"
        stems[place] = stem
        taken.add(stem.casefold())
    return stems


def tensors_hash(values: Iterable[Any], *more: Any) -> str:
    """Of the tensors among `values`, whatever their device and precision."""
    return fingerprint(*(x.detach().cpu().float().numpy().tobytes() for x in values if hasattr(x, "detach")), *more)


def fresh_processes() -> ForkServerContext:
    """A run in its own process has its own peak memory, and cannot take the others down with it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torchvision", "sklearn.datasets", "tta_plugins.run.runner"])
    return context


def usable_cpus() -> int:
    """Those that this process may run on. Where SLURM does not confine its jobs, those that it has allotted."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(count, int(allotted)) if allotted.isdigit() and int(allotted) else count
