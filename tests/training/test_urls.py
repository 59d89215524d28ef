"""Runs, enhanced audio and scores at URLs: in moto's S3, and on a web server that wants a password."""

import base64
import csv
import io
import json
import shutil
import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from rich.progress import Progress
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from noisemill import training
from noisemill.common import locks
from noisemill.common.errors import Resumable, UserError
from noisemill.common.files import copy_file, list_files, locate
from noisemill.pipeline.executor.ray_executor import Executor
from noisemill.training.evaluation.evaluate import evaluate
from noisemill.training.evaluation.inputs.clips import Folders, Splits
from noisemill.training.evaluation.measuring.sounds import attempt, inspect
from noisemill.training.evaluation.metrics import Scoring
from noisemill.training.evaluation.systems.naming import parse_systems
from noisemill.training.trainer.checkpoint import RunInfo, RunState, read_header, read_tensors
from noisemill.training.trainer.learner import Learner
from noisemill.training.trainer.run_folder import claim_folder
from noisemill.training.trainer.supervision import Stopped
from support import file_bytes, hiss, noisemill, trained_groups, voice, write

OFTEN = "trainer.save_every=2", "trainer.log_every=1"
PASSWORD = "hunter2"


class Here(Executor):
    """Works in this process, since the tests' Ray may have started before the S3 server."""

    cpus, device = 1, "cpu"

    def require_shared(self, file):
        assert file.exists()

    def stream(self, function, items, label, per_task=1):
        self.progress.worked += [label.split()[0]] * len(items)
        return map(function, items)


class Killed(BaseException):
    """Nothing catches it."""


def upload(folder, url):
    for name in list_files(folder):
        copy_file(folder / name, locate(url) / name)
    return url


def score(source, systems, out):
    """The summary's text, and the first word of each piece of work."""
    (progress := Progress(disable=True)).worked = []
    results = evaluate(Here(progress, is_cluster=False), source, systems, out, Scoring(("si_sdr",)))
    assert not results.failures
    return (out / "summary.csv").read_text(), set(progress.worked)


def losses(run):
    log = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [(entry["step"], entry["loss"], entry.get("valid_loss")) for entry in log]


def assert_same_run(run, expected):
    for name, schema in {"state": RunState, "model": RunInfo, "best": RunInfo}.items():
        tensors = (read_tensors(folder / f"{name}.safetensors", schema)[1] for folder in (run, expected))
        torch.testing.assert_close(*tensors, rtol=0, atol=0)
    assert losses(run) == losses(expected)


@pytest.fixture(scope="module")
def whole(fit, light_dataset, made_once):
    return made_once("run-saved-often", lambda run: fit(light_dataset.folder, run, *OFTEN))


@pytest.fixture
def web(tmp_path):
    """A folder, and the URL that serves it to those who have the password."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            login = f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}"
            is_allowed = self.headers["Authorization"] == login or self.path.endswith(PASSWORD)
            return super().send_head() if is_allowed else self.send_error(403)

        def log_message(self, *_):
            pass

    (root := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield root, f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_run_at_a_url_continues_as_if_it_had_never_stopped(fit, whole, light_dataset, url, tmp_path, monkeypatch):
    step, run = Learner.step, locate(url)
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(
            Learner, "step", lambda *given: (given[2] == 2 and signal.raise_signal(signal.SIGINT)) or step(*given)
        )
        fit(light_dataset.folder, run, *OFTEN)
    summary = training.info(url)
    assert (summary["step"], summary["is_alive"], summary["last_error"]["is_resumable"]) == (2, False, True)
    fit(light_dataset.folder, run, *OFTEN)
    assert_same_run(run, whole)
    names = list_files(run)
    assert {name for name in names if "/" not in name} == {path.name for path in whole.iterdir() if path.is_file()} - {
        ".lock"
    }
    for name in names:
        copy_file(run / name, tmp_path / name)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3, 4, 5, 6] and events.Tags()["audio"]


@pytest.mark.parametrize("name", ["log.jsonl", "state.safetensors", "model.safetensors"])
def test_a_kill_during_an_upload_loses_nothing_that_was_saved(fit, whole, light_dataset, url, monkeypatch, name):
    run, sent = locate(url), []
    put_file = run.fs.put_file

    def die_at_the_second(local, remote):
        sent.append(Path(remote).name)
        if sent.count(name) >= 2:
            raise Killed
        put_file(local, remote)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(run.fs, "put_file", die_at_the_second)
        patch.setattr(run.fs, "rm", None)  # Nor can it give up its lease.
        patch.setattr(locks, "HEARTBEAT_SECONDS", 1000)
        fit(light_dataset.folder, run, *OFTEN)
    assert read_header(run / "model.safetensors", RunInfo).step == 2 and list_files(run / ".lock")
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.2)
    fit(light_dataset.folder, run, *OFTEN)
    assert_same_run(run, whole)


def test_a_run_at_a_url_has_one_writer(fit, light_dataset, url, monkeypatch):
    run, step = locate(url), Learner.step
    with monkeypatch.context() as patch:
        patch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
        patch.setattr(locks, "MISSED_BEATS", 600)
        with claim_folder(run), pytest.raises(UserError, match="Another `noisemill train` is writing"):
            fit(light_dataset.folder, run)

    def taken_over_at_step_3(*given):
        if given[2] == 3:
            (run / ".lock/000001").write_bytes(b"another machine")
        return step(*given)

    monkeypatch.setattr(Learner, "step", taken_over_at_step_3)
    with pytest.raises(UserError, match="has taken over"):
        fit(light_dataset.folder, run, *OFTEN)
    assert read_header(run / "state.safetensors", RunState).info.step == losses(run)[-1][0] == 2
    assert not (run / "errors.log").exists()


@pytest.mark.slow
def test_ray_workers_train_from_and_to_a_bucket(whole, light_dataset, url, tmp_path):
    data, origin = upload(light_dataset.folder, f"{url}/data"), upload(whole, f"{url}/origin")
    options = "--data", data, "--out", f"{url}/run", "--init-from", origin, "--workers", 2, "--device", "cpu"
    result = noisemill("train", whole / "config.yaml", *options, cwd=tmp_path)
    assert result.returncode == 0 and f"{url}/run/model.safetensors" in result.stdout, result.stderr
    assert "is a finished run of 6 steps" in noisemill("info", f"{url}/run").stdout
    assert read_header(locate(url) / "run/state.safetensors", RunState).init_from == origin
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_sweep_in_a_bucket(whole, light_dataset, url, tmp_path):
    (sweep := tmp_path / "one.yaml").write_text(f"systems: {{a: {whole}/config.yaml}}\nscoring: {{metrics: [si_sdr]}}")
    result = noisemill("sweep", sweep, "--data", light_dataset.folder, "--out", url, "--workers", 1, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    rows = csv.DictReader(io.StringIO((locate(url) / "scores/one/summary.csv").read_text()))
    assert {row["system"] for row in rows} == {"unprocessed", "a"} and list(tmp_path.iterdir()) == [sweep]


def test_enhancing_from_and_to_a_bucket(tiny_run, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write(tmp_path / "in/take [1].flac", voice(1))
    run, remote = upload(tiny_run, f"{url}/run"), f"{upload(source.parent, f'{url}/in')}/{source.name}"
    enhance = partial(training.enhance, steps=2, device="cpu", progress=False)
    enhance(tiny_run, source, "local")
    for _ in range(2):  # Its own result may be replaced.
        assert not enhance(run, remote, f"{url}/out").failures
    out = locate(url) / "out"
    (tmp_path / "local/.noisemill-enhanced.json").unlink()  # Only a disk has it.
    assert {name: (out / name).read_bytes() for name in list_files(out)} == file_bytes(tmp_path / "local")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "local"]

    copy_file(write(tmp_path / "a.wav", voice(1, 1)), out / "a.wav")
    copy_file(source, out / "b.flac")
    for given, target, message in (
        (f"{out}/a.wav", out, "is an input"),
        (tmp_path / "a.wav", out, "would be overwritten"),
        (write(tmp_path / "b.wav", voice(1)), out, "beside other audio"),
        (f"{url}/in", f"{url}/in/out", "inside the input folder"),
        (source, Path(url), "as a string"),
    ):
        with pytest.raises(UserError, match=message):
            enhance(run, given, target)
    with pytest.raises(OSError, match="bucket does not exist"):
        enhance(run, source, "s3://misspelt/out")


def test_the_command_enhances_a_folder_in_a_bucket(command, tiny_run, url, tmp_path):
    write(tmp_path / "monday/a.flac", voice(1))
    (tmp_path / "notes.txt").write_text("Not audio.")
    result = command("enhance", tiny_run, upload(tmp_path, f"{url}/in") + "/", "--out", f"{url}/out", "--steps", 2)
    assert result.returncode == 0 and "1 not_audio" in result.stdout, result.stderr
    assert list(list_files(locate(url) / "out")) == ["monday/a.wav"]


@pytest.mark.slow
def test_scoring_a_run_in_a_bucket_into_a_bucket(tiny_run, light_dataset, url, tmp_path):
    def scored(run, data, out):
        return score(Splits(data, max_files=2), parse_systems([run], [], "2", {}), out)

    run, data = upload(tiny_run, f"{url}/lr=1/{tiny_run.name}"), upload(light_dataset.folder, f"{url}/data")
    summary, work = scored(run, data, out := locate(url) / "scores")
    assert (summary, work) == scored(str(tiny_run), light_dataset.folder, tmp_path)
    assert scored(run, data, out) == (summary, {"Checking", "Hashing"})
    assert list_files(out).keys() == list_files(tmp_path).keys() - {".lock"}
    (out / "tables.md").write_text("Edited.")
    with pytest.raises(UserError, match="would be replaced"):
        scored(run, data, out)
    with pytest.raises(UserError, match="lies inside"):
        scored(run, data, locate(data) / "scores")
    with pytest.raises(UserError, match=r"Training in s3:\S+ holds 12 groups of the split train"):
        score(Splits(data, ["train"]), parse_systems([run], [], None, {}), out)


def test_scoring_folders_in_a_bucket_sees_a_changed_file(url, tmp_path):
    def scored(root, out):
        return score(Folders(root / "clean", None, root / "clean"), parse_systems([], [f"{root}/a"], None, {}), out)[0]

    write((local := tmp_path / "audio") / "clean/p1_1.wav", voice(1))
    summaries = set()
    for gain in (0.01, 0.1):
        write(local / "a/p1_1.wav", voice(1) + gain * hiss(1))
        summaries.add(summary := scored(locate(upload(local, f"{url}/audio")), locate(url) / "scores"))
        assert summary == scored(local, tmp_path / "scores")
    assert len(summaries) == 2


def test_an_object_that_cannot_be_fetched_is_not_scored_as_a_failure(url):
    with pytest.raises(Resumable, match=r"gone\.wav: it cannot be read"):
        attempt(inspect, (locate(url) / "gone.wav",))


def test_no_credential_is_recorded_or_shown(command, whole, light_dataset, web, tmp_path):
    served, address = web
    shutil.copytree(whole, served / "run")
    write(served / "a.wav", voice(1))
    signed = address.replace(f"me:{PASSWORD}@", "") + "/{}?signature=x.y/" + PASSWORD
    weights, out = f"{address}/run/model.safetensors", tmp_path / "out"
    train = "train", whole / "config.yaml", "--data", light_dataset.folder, "--init-from"
    scoring = "--data", light_dataset.folder, "--max-files", 1, "--steps", 2, "--metrics", "si_sdr"
    results = [
        command(*train, weights, "--out", out / "tuned"),
        command(*train, signed.format("run/model.safetensors"), "--out", out / "signed"),
        command("enhance", weights, signed.format("a.wav"), "--out", out / "enhanced", "--steps", 2),
        command("evaluate", weights, *scoring, "--out", out / "scores"),
        command("info", signed.format("run/model.safetensors")),
        command("enhance", f"{address}/absent", served / "a.wav", "--out", out / "enhanced"),
    ]
    assert [result.returncode for result in results] == [0] * 5 + [2], [result.stderr for result in results]
    assert trained_groups(out / "tuned") == trained_groups(whole) and (out / "enhanced/a.wav").exists()
    assert not [result for result in results if PASSWORD in result.stdout + result.stderr]
    assert not [name for name, content in file_bytes(out).items() if PASSWORD.encode() in content + name.encode()]
