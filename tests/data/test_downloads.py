import hashlib
import io
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import write_cifar

from tta_plugins import UserError
from tta_plugins.data import cifar as cifar_data
from tta_plugins.data import downloads
from tta_plugins.data.downloads import Remote, download, download_folder
from tta_plugins.models import cifar, hubs
from tta_plugins.models.cifar import resnet20
from tta_plugins.models.member import Needs

BODY = b"weights" * 1000
DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
MD5 = f"md5:{hashlib.md5(BODY).hexdigest()}"


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        """Each request takes its faults from `running.faults`, while there are any."""

        def do_GET(self):
            running.requests.append(self.path)
            running.headers.append(self.headers)
            fault = running.faults.pop(0) if running.faults else {}
            body, asked = running.body, self.headers.get("Range")
            tag = f'"{hashlib.md5(body).hexdigest()}"'
            honoured = asked and running.ranges and self.headers.get("If-Range", tag) in (tag, DATE)
            start = int(asked[6:-1]) if honoured else 0
            status = 416 if start >= len(body) else 206 if honoured else 200
            self.send_response(404 if "absent" in self.path else fault.get("status", status))
            span = "*" if status == 416 else f"{start}-{len(body) - 1}"
            headers = {"Content-Length": len(body) - start, "ETag": tag, "Content-Range": f"bytes {span}/{len(body)}"}
            for name, value in (headers | fault.get("headers", {})).items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[start : fault.get("cut")])

        def log_message(self, *arguments):
            """Keep the test's output clean."""

    running = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    running.body, running.requests, running.url = BODY, [], f"http://127.0.0.1:{running.server_port}"
    running.headers, running.faults, running.pauses, running.ranges = [], [], [], True
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=running.pauses.append))
    threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
    yield running
    running.shutdown()
    running.server_close()


def left_behind():
    return [path.name for path in Path().rglob("*") if path.is_file() and path.suffix != ".lock"]


def saved(state):
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def test_several_jobs_download_once(server):
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: download(Remote(server.url, MD5), Path("a/file")), range(4)))
    assert paths[0].read_bytes() == BODY and len(server.requests) == 1 and left_behind() == ["file"]


@pytest.mark.parametrize(("path", "checksum"), [("/absent", ""), ("/", "md5:0000")])
def test_a_failed_download_leaves_nothing(server, path, checksum):
    with pytest.raises(UserError, match="put it at a/file"):
        download(Remote(server.url + path, checksum), Path("a/file"))
    assert left_behind() == []


def ranges(server):
    return [headers.get("Range") for headers in server.headers]


def fetched(server, checksum=MD5):
    return download(Remote(server.url, checksum), Path("file")).read_bytes()


def test_a_cut_transfer_goes_on_where_it_was_for_as_long_as_it_gets_further(server):
    server.faults = [{"cut": 500 * number} for number in range(1, 10)]
    assert fetched(server) == BODY and ranges(server) == [None, *(f"bytes={500 * n}-" for n in range(1, 10))]
    assert server.headers[0]["User-Agent"] == "tta_plugins/0.3.0" and left_behind() == ["file"]


def broken_off(server):
    server.faults = [{"cut": 6790}] * 6
    with pytest.raises(UserError, match="broke off.*same command resumes"):
        fetched(server)
    assert server.pauses == [1, 2, 4, 8, 16] and not Path("file").exists()
    server.headers.clear()


def test_a_later_run_resumes(server):
    broken_off(server)
    assert fetched(server) == BODY and ranges(server) == ["bytes=6790-"]


def test_a_file_that_changed_meanwhile_is_not_joined_to_the_old_one(server):
    broken_off(server)
    server.body = BODY.upper()
    assert fetched(server, checksum="") == BODY.upper()


@pytest.mark.parametrize(("kept", "asked"), [(b"x" * 100, ["bytes=100-", None]), (BODY, ["bytes=7000-"])])
def test_a_kept_part_that_is_damaged_or_already_whole(server, kept, asked):
    broken_off(server)
    Path(".file.part/file").write_bytes(kept)
    assert fetched(server) == BODY and ranges(server) == asked


def test_a_server_that_ignores_ranges(server):
    server.ranges, server.faults = False, [{"cut": 6790}]
    assert fetched(server, checksum="") == BODY


def test_retry_after_is_obeyed_up_to_a_limit(server):
    server.faults = [{"status": 429, "headers": {"Retry-After": 30}}, {"status": 503}]
    assert fetched(server) == BODY and server.pauses == [30, 2]
    Path("file").unlink()
    server.faults = [{"status": 503, "headers": {"Retry-After": 7200}}]
    with pytest.raises(UserError, match="wait 120 minutes"):
        fetched(server)


def test_an_archive_unpacks_whole_into_an_empty_folder_or_from_a_copy_put_there_by_hand(server):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("set/labels.npy"))
    server.body = buffer.getvalue()
    Path("a/set").mkdir(parents=True)
    download_folder(Remote(server.url), Path("a/set"), "set.tar")
    assert left_behind() == ["labels.npy"]
    Path("set.tar").write_bytes(server.body)
    with pytest.raises(UserError, match="checksum"):
        download_folder(Remote(server.url, MD5), Path("set"), "set.tar")
    download_folder(Remote(server.url), Path("set"), "set.tar")
    assert Path("set/labels.npy").exists() and Path("set.tar").exists() and len(server.requests) == 1


def test_without_a_network_the_user_gets_the_url_the_place_and_the_demo(monkeypatch, refused):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/CIFAR-10-C.tar"
        monkeypatch.setattr(cifar_data.Cifar10C, "archive", Remote(url))
        message = refused("--cfg", "cfgs/cifar10c/clesp.yaml")
    assert url in message and "data/CIFAR-10-C.tar" in message and "cfgs/demo/clesp.yaml" in message


def test_published_cifar_weights_download_with_their_size_and_checksum(server, monkeypatch, command, refused):
    monkeypatch.setattr("tta_plugins.utils.console.SECONDS_BETWEEN_LINES", 1e-9)
    write_cifar(Path("data"))
    words = ("fetch", "--cfg", "cfgs/cifar10c/source.yaml", "MODEL.MEMBERS", "cifar:resnet20", "CORRUPTION.TYPE", "fog")
    server.body = saved(resnet20(10).state_dict())
    monkeypatch.setattr(cifar, "RELEASES", server.url)
    assert "sha256:4118986f" in refused(*words)
    assert server.requests == ["/resnet/cifar10_resnet20-4118986f.pt"]
    monkeypatch.setitem(cifar.PUBLISHED["resnet20"][1], 10, (hashlib.sha256(server.body).hexdigest()[:8], 92.6))
    outcome = command(*words)
    assert outcome.status == 0 and "(1.1 MB)" in outcome.out and "100%" in outcome.err


def test_the_zoo_loads_through_robustbench_and_keeps_no_quota_page(server, monkeypatch):
    name = "Hendrycks2020AugMix_WRN"
    monkeypatch.setattr(hubs, "DRIVE", server.url + "/{}")
    server.body = b"<html>Quota exceeded</html>"
    with pytest.raises(UserError, match="HTML page"):
        hubs.zoo_member(name, Needs(0, Path("ckpt"), family="cifar10"), None)
    assert left_behind() == []
    network = hubs.zoo("cifar10")[name]["model"]()
    state = {f"module.{key}": value for key, value in network.state_dict().items() if key not in ("mu", "sigma")}
    server.body = saved({"state_dict": state})
    assert torch.equal(
        hubs.zoo_member(name, Needs(0, Path("ckpt"), family="cifar10"), None).network.fc.weight, network.fc.weight
    )


def test_a_zoo_checkpoint_that_robustbench_would_leave_random_is_refused():
    path = Path("ckpt/imagenet/corruptions/Hendrycks2020AugMix.pt")
    path.parent.mkdir(parents=True)
    torch.save({"other": torch.zeros(1)}, path)
    with pytest.raises(UserError, match="lacks 161 of"):
        hubs.zoo_member("Hendrycks2020AugMix", Needs(0, Path("ckpt"), family="imagenet"), None)


@pytest.mark.parametrize(("checksum", "asked"), [("", None), (MD5, "bytes=500-")])
def test_without_a_validator_only_a_checksum_allows_resuming(server, checksum, asked):
    server.faults = [{"cut": 500, "headers": {"ETag": None}}, {"headers": {"ETag": None}}]
    assert fetched(server, checksum) == BODY and ranges(server) == [None, asked]


def test_a_part_of_a_file_of_unknown_size_is_not_the_end(server):
    short = {"Content-Length": 100, "Content-Range": "bytes 500-599/*"}
    server.faults = [{"cut": 500}, {"cut": 600, "headers": short}]
    assert fetched(server, "") == BODY and ranges(server) == [None, "bytes=500-", "bytes=600-"]


def test_a_part_need_not_repeat_the_date(server):
    server.faults = [{"cut": 500, "headers": {"ETag": None, "Last-Modified": DATE}}, {"headers": {"ETag": None}}]
    assert fetched(server, "") == BODY and ranges(server) == [None, "bytes=500-"]
