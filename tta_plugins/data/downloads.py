"""Downloads that put a file in its place only whole and checked, also with several jobs at once."""

import hashlib
import shutil
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import requests
from filelock import FileLock

from tta_plugins.data.transfer import Transfer
from tta_plugins.errors import UserError, first_line

DEMO_HINT = "The demo needs no download: tta-benchmark --cfg cfgs/demo/clesp.yaml"


class Remote(NamedTuple):
    url: str
    checksum: str = ""  # `md5:...` or `sha256:...`; the start of a digest will do


def matches(path: Path, checksum: str) -> bool:
    algorithm, _, digest = checksum.partition(":")
    with path.open("rb") as file:
        return not checksum or hashlib.file_digest(file, algorithm).hexdigest().startswith(digest)


@contextmanager
def _exclusive_scratch(target: Path) -> Iterator[Path]:
    """One job at a time, so the scratch name can be fixed. What a job leaves there, the next one finds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.part")
    with FileLock(target.with_name(f".{target.name}.lock")):
        scratch.mkdir(exist_ok=True)
        yield scratch
        shutil.rmtree(scratch)


def _fetch(remote: Remote, transfer: Transfer, check: Callable[[Path], object]) -> None:
    transfer.run()
    if transfer.resumed and not matches(transfer.path, remote.checksum):  # what was kept may have been damaged
        transfer.discard()
        transfer.run()
    try:
        if not matches(transfer.path, remote.checksum):
            raise UserError(f"what arrived does not have the checksum {remote.checksum}")
        check(transfer.path)
    except UserError:
        transfer.discard()
        raise


def _require_sound(remote: Remote, path: Path, check: Callable[[Path], object]) -> None:
    try:
        check(path)
        if not matches(path, remote.checksum):
            raise UserError(f"{path} is not the published file: it lacks the checksum {remote.checksum}.")
    except UserError as error:
        raise UserError(f"{error}\nTo download it again from {remote.url}, remove it.") from error


def download(remote: Remote, path: Path, check: Callable[[Path], object] = lambda path: None) -> Path:
    """Fetch `path` unless it is there. `check` raises `UserError` for a file that is not what was asked for."""
    if path.exists():
        _require_sound(remote, path, check)
    else:
        with _exclusive_scratch(path) as scratch:
            if not path.exists():
                arriving = scratch / path.name
                try:
                    _fetch(remote, Transfer(remote.url, arriving, bool(remote.checksum)), check)
                except (requests.RequestException, UserError) as error:
                    kept = " What has arrived is kept, and the same command resumes." if arriving.exists() else ""
                    raise UserError(
                        f"Cannot download {path.name}: {first_line(error)}.{kept}\n"
                        f"Get it from {remote.url} and put it at {path}.\n{DEMO_HINT}"
                    ) from error
                arriving.replace(path)
    return path


def download_folder(remote: Remote, folder: Path, archive_name: str) -> Path:
    """Unpack `folder` from its tar archive, unless it is there. An archive that the user put beside it is kept."""

    def present() -> bool:
        return folder.is_dir() and any(folder.iterdir())

    if not present():
        with _exclusive_scratch(folder) as scratch:
            if not present():
                archive = folder.with_name(archive_name)
                by_hand = archive.exists()
                with tarfile.open(download(remote, archive)) as tar:
                    tar.extractall(scratch, filter="data")
                (scratch / folder.name).replace(folder)
                if not by_hand:
                    archive.unlink()
    return folder
