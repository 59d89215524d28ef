"""What Ray's workers need is fetched before they start, here from a hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from huggingface_hub import snapshot_download

from noisemill import training
from support import noisemill

pytestmark = pytest.mark.slow
MODEL, COMMIT = "openai/whisper-tiny", "1" * 40
SHORT = {"trainer.steps": 2, "trainer.batch_seconds": 4, "trainer.loader_workers": 0, "trainer.validation_batches": 1}


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """The files that the hub has sent. Commands that the test starts see only this hub, and an empty cache."""
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix in (".json", ".safetensors")}
    hashes = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
    tree = [{"type": "file", "path": name, "size": len(data), "oid": hashes[name]} for name, data in files.items()]
    sent = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = urlsplit(self.path).path
            if (name := path.rpartition("/")[2]) in files:
                body = files[name]
                sent.extend([name] * (self.command == "GET"))
            else:
                body = json.dumps(tree if "/tree/" in path else {"id": MODEL, "sha": COMMIT}).encode()
            self.send_response(200)
            for header in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "ETag": hashes.get(name, "")}.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "home/hub"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield sent
        server.shutdown()


def test_quick_trains_on_two_workers(remixable, downloads, tmp_path):
    changes = [f"--set={key}={value}" for key, value in SHORT.items()]
    result = noisemill(
        "train", "quick", "--data", remixable.folder, "--out", tmp_path / "run", "--workers", 2, *changes
    )
    assert result.returncode == 0, result.stderr
    assert training.info(tmp_path / "run")["is_finished"] and downloads.count("model.safetensors") == 1


@pytest.mark.parametrize("needs", ["a listener", "encoders"])
def test_a_sweep_trains_and_scores(remixable, light_dataset, tiny_run, downloads, tmp_path, needs):
    if needs == "a listener":
        data, sweep = remixable, {"systems": {"A": "quick"}, "set": SHORT}
    else:
        data, sweep = light_dataset, {"systems": {"A": str(tiny_run / "config.yaml")}, "set": {"data.crop_seconds": 1}}
    (file := tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep | {"scoring": {"metrics": ["si_sdr"]}}))
    result = noisemill("sweep", file, "--data", data.folder, "--out", tmp_path / "out", "--workers", 1)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out/scores/sweep/summary.csv").exists() and downloads.count("model.safetensors") == 1
