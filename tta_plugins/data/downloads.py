"""Downloads that resume, and put a file in its place only whole and checked, also with several jobs at once."""

import hashlib
import logging
import re
import shutil
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import requests
from filelock import FileLock
from urllib3.exceptions import HTTPError, InvalidHeader
from urllib3.util import Retry

from tta_plugins import __version__
from tta_plugins.errors import UserError, first_line
from tta_plugins.utils.console import progress

log = logging.getLogger(__name__)
TIMEOUT = (10, 60)  # seconds to connect, and of silence
PAUSES = (1, 2, 4, 8, 16)  # seconds before each retry; a try that gets further than any before starts them anew
LONGEST_PAUSE = 600
# Zenodo refuses the default User-Agent of requests. Ranges count bytes as sent, so those must be the file's own.
_HEADERS = {"User-Agent": f"tta_plugins/{__version__}", "Accept-Encoding": "identity"}
_WORTH_RETRYING = (408, 425, 429, 500, 502, 503, 504)


class _Interrupted(Exception):
    def __init__(self, reason: str, pause: float = 0) -> None:
        super().__init__(reason)
        self.pause = pause


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _asked_pause(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0


def _version(response: requests.Response) -> str:
    tag = response.headers.get("ETag", "W/")
    return response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag


class Transfer:
    """Beside the bytes so far it keeps what they are of, so that two versions of a file are never joined."""

    def __init__(self, url: str, path: Path, has_checksum: bool = False) -> None:
        self.url, self.path, self.has_checksum = url, path, has_checksum
        self.note, self.resumed, self.answered = path.with_name(f"{path.name}.origin"), False, False

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.note.unlink(missing_ok=True)
        self.resumed = False

    def _kept_version(self) -> str | None:
        """None if the bytes so far are of no use: where nothing tells one version from another, only a checksum can."""
        url, _, version = (self.note.read_text(errors="replace") if self.note.exists() else "").partition(" ")
        return version if url == self.url and _size(self.path) and (version or self.has_checksum) else None

    def _start_and_total(self, response: requests.Response) -> tuple[int, int]:
        """The total is 0 if the server does not tell. A server that ignores the range sends the whole file."""
        if response.status_code != 206:
            self.discard()
            self.note.write_text(f"{self.url} {_version(response)}")
            return 0, 0 if "Content-Encoding" in response.headers else int(response.headers.get("Content-Length", 0))
        stated = re.fullmatch(r"bytes (\d+)-\d+/(\d*)\*?", response.headers.get("Content-Range", ""))
        # A part that answers If-Range need not repeat Last-Modified (RFC 9110, 15.3.7).
        if not stated or int(stated[1]) > _size(self.path) or _version(response) not in ("", self._kept_version()):
            self.discard()
            raise _Interrupted("the server sent a part that does not follow on")
        self.resumed = True
        return int(stated[1]), int(stated[2] or 0)

    def _try_once(self) -> None:
        headers = dict(_HEADERS)
        if (version := self._kept_version()) is not None:
            headers |= {"Range": f"bytes={_size(self.path)}-"} | ({"If-Range": version} if version else {})
        with requests.get(self.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            self.answered = True
            if response.status_code == 416:
                if response.headers.get("Content-Range") == f"bytes */{_size(self.path)}":
                    return
                self.discard()
            if response.status_code in (416, *_WORTH_RETRYING):
                raise _Interrupted(f"the server answered {response.status_code}", _asked_pause(response))
            response.raise_for_status()
            start, total = self._start_and_total(response)
            size, title = f"{total / 1e6:,.1f} MB" if total else "size unknown", self.path.name
            log.info("Downloading %s (%s) from %s%s", title, size, self.url, f", at byte {start:,}" if start else "")
            bar = progress(total or None, initial=start, unit="B", unit_scale=True, desc=title)
            with self.path.open("ab") as file, bar:
                file.truncate(start)
                # Unlike iter_content, this hands over the last bytes before a cut too.
                while chunk := response.raw.read1(1 << 20, decode_content=True):
                    bar.update(file.write(chunk))
        if _size(self.path) < total:
            raise _Interrupted("the connection broke off")
        if response.status_code == 206 and not total:  # only a 416 to the next request shows that this was the end
            raise _Interrupted("the server sent a part of a file of unknown size")

    def run(self) -> None:
        pauses, furthest = list(PAUSES), _size(self.path)
        while True:
            try:
                return self._try_once()
            except _Interrupted as error:
                reason, asked = str(error), error.pause
            except (requests.ConnectionError, requests.Timeout, HTTPError) as error:
                if not self.answered and not isinstance(error, requests.ReadTimeout) and len(pauses) < len(PAUSES):
                    raise UserError("no connection") from error  # one retry will do where there may be no network
                reason, asked = "the connection broke off" if self.answered else "no connection", 0
            if _size(self.path) > furthest:
                pauses, furthest = list(PAUSES), _size(self.path)
            if asked > LONGEST_PAUSE:
                raise UserError(f"{reason}, and asks to wait {asked / 60:.0f} minutes")
            if not pauses:
                if self._kept_version() is None:
                    self.discard()
                raise UserError(reason)
            pause = max(pauses.pop(0), asked)
            log.info("%s: %s. Trying again in %.0f s.", self.path.name, reason, pause)
            time.sleep(pause)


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
