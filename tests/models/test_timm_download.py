"""Installing us must leave timm able to fetch its models. CI runs this under each way to install."""

import csv
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import python, write_image
from PIL import Image
from safetensors.torch import save


@pytest.fixture
def published(monkeypatch, tmp_path):
    """A network, whose weights a hub on this machine serves to the processes that the test starts."""
    network = timm.create_model("test_vit").eval()
    content = save(network.state_dict())

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = self.path == "/timm/test_vit.r160_in1k/resolve/main/model.safetensors"
            self.send_response(200 if found else 404)
            for name, value in {
                "ETag": '"1"',
                "X-Repo-Commit": "0" * 40,
                "Content-Length": len(content) * found,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            return found

        def do_GET(self):
            self.wfile.write(content * self.do_HEAD())

    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        yield network
        server.shutdown()


def test_a_timm_member_is_downloaded_by_timm_itself(published):
    write_image(Path("data/day/a.png"), size=(160, 160))
    outcome = python("-m", "tta_plugins", "--cfg", "cfgs/folder/source.yaml", "MODEL.ARCH", "timm:test_vit.r160_in1k")
    assert outcome.returncode == 0, outcome.stderr
    image = torch.tensor(np.array(Image.open("data/day/a.png"))).permute(2, 0, 1)[None] / 127.5 - 1
    confidence, predicted = published(image).softmax(1).max(1)
    with next(Path("logs").rglob("predictions.csv")).open() as file:
        (row,) = csv.DictReader(file)
    assert int(row["prediction"]) == predicted and float(row["confidence"]) == pytest.approx(
        confidence.item(), abs=1e-4
    )
