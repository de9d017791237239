"""Logging in Tent's format, to the terminal and to a run's log file."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

log = logging.getLogger("tta_plugins")
_FORMAT = logging.Formatter("[%(asctime)s] [%(filename)s: %(lineno)4d]: %(message)s", "%y/%m/%d %H:%M:%S")


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):  # the terminal gets those another way
            tqdm.write(self.format(record))
            sys.stdout.flush()


@contextmanager
def logging_to(path: Path | None = None) -> Iterator[None]:
    """To a file, or with no path to the terminal."""
    handler = logging.FileHandler(path, encoding="utf-8") if path else _AboveProgressBar()
    handler.setFormatter(_FORMAT)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Log each warning once, and yield the list of them."""
    seen: list[str] = []

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if str(message) not in seen:
            seen.append(str(message))
            log.warning("Warning: %s", message)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning)
        warnings.showwarning = show
        yield seen
