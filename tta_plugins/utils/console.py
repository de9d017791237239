"""What a user sees: Tent's log format, warnings, progress, and a mistake as one message."""

import io
import logging
import logging.handlers
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tta_plugins.errors import UserError
from tta_plugins.utils.code_hash import users_packages

log = logging.getLogger("tta_plugins")
_FORMAT = logging.Formatter("[%(asctime)s] [%(filename)s: %(lineno)4d]: %(message)s", "%y/%m/%d %H:%M:%S")
SECONDS_BETWEEN_LINES = 30.0


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):  # the terminal gets those another way
            (tqdm.write if sys.stderr.isatty() else print)(self.format(record))
            sys.stdout.flush()


class _LogFile(logging.FileHandler):
    """On a full disk it stops the run, where logging would print a traceback for every line."""

    def handleError(self, record: logging.LogRecord) -> None:
        logging.root.removeHandler(self)
        raise UserError(f"Cannot write {self.baseFilename}: {sys.exception()}")


def _is_wanted(line: logging.LogRecord) -> bool:
    """Ours, the user's own code's, and other libraries' warnings."""
    is_library = Path(line.pathname).is_relative_to(sys.base_prefix) or "-packages" in line.pathname
    is_own = line.name.partition(".")[0] in ("tta_plugins", "root", *users_packages())
    return is_own or not is_library or line.levelno >= logging.WARNING


@contextmanager
def _handling(handler: logging.Handler) -> Iterator[None]:
    level = logging.root.level
    handler.addFilter(_is_wanted)
    logging.root.setLevel(min(level, logging.INFO))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        logging.root.setLevel(level)


@contextmanager
def holding_log() -> Iterator[list[logging.LogRecord]]:
    """Yield the lines that are logged, for a file that does not exist yet."""
    handler = logging.handlers.BufferingHandler(capacity=1000)
    with _handling(handler):
        yield handler.buffer


@contextmanager
def logging_to(path: Path | None = None, earlier: Sequence[logging.LogRecord] = ()) -> Iterator[None]:
    """To a file, or with no path to the terminal."""
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace") if path else _AboveProgressBar()
    handler.setFormatter(_FORMAT)
    try:
        with _handling(handler):
            for line in earlier:
                handler.handle(line)
            yield
    finally:
        with suppress(OSError):  # each line was flushed, and any failure raised then
            handler.close()


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Log each warning once, and yield the list of them. Deprecations are for programmers, and are dropped."""
    seen: list[str] = []

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        deprecation = issubclass(category, DeprecationWarning | PendingDeprecationWarning | FutureWarning)
        # torch and torchvision announce many of theirs as a UserWarning.
        if not deprecation and "deprecated" not in str(message).lower() and str(message) not in seen:
            seen.append(str(message))
            log.warning("Warning: %s", message)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning)
        warnings.showwarning = show
        yield seen


class _ProgressLines(tqdm):
    """Whole lines, since a file cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, file=sys.stderr, flush=True)
        return False


def progress(total: int | None, **options: Any) -> tqdm:
    if sys.stderr.isatty():
        return tqdm(total=total, mininterval=0.5, leave=False, **options)
    pause = SECONDS_BETWEEN_LINES
    return _ProgressLines(total=total, ncols=0, delay=pause, mininterval=pause, miniters=1, leave=False, **options)


def exit_status(work: Callable[[], object], resumes: bool = True) -> int:
    """Do a command's work, and turn a user's mistake into one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a run's name must not end it in an ASCII locale
    try:
        with logging_to(), logged_warnings():
            work()
        return 0
    except BrokenPipeError:
        return 1
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted." + " The same command resumes." * resumes, file=sys.stderr)
        return 130
