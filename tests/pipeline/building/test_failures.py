"""A build that dies says in which stage and on what, in its message, in its log and to `info`."""

import os
import re
import sys
from functools import partial

import faulty
import numpy as np
import pytest
import ray
import torch

from noisemill import pipeline
from noisemill.common.errors import UserError, WorkerError, message_of
from noisemill.common.streams import batches
from noisemill.manifests import scan_jobs
from noisemill.pipeline.building import builder
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.embedding.encoder_actors import EncoderActor
from noisemill.pipeline.building.output.locks import lock_folder
from noisemill.pipeline.building.writing import tasks
from noisemill.pipeline.encoders.embeddings import EmbeddingKey
from noisemill.pipeline.executor.ray_executor import get
from noisemill.recipes.embeddings import SpeakerChoice
from support import (
    NO_ENCODERS,
    RATE,
    assert_same_files,
    noisemill,
    recipe_for,
    voice,
    write,
    write_corpus,
    write_recipe,
)

PLENTY = 50  # Of faults: more than any retries can use up.


@pytest.fixture(scope="module")
def marked(made_once):
    """The one speech file on which the faulty parts fail, in its corpus."""

    def fill(folder):
        write(write_corpus(folder) / "speech/s3/marked.flac", voice(2, 77)[: faulty.MARKED_SAMPLES])

    return made_once("marked", fill) / "speech/s3/marked.flac"


@pytest.fixture
def faults(tmp_path):
    (path := tmp_path / "faults").touch()
    return path


@pytest.fixture
def recipe(marked, faults, tmp_path):
    """The marked file is in several chunks, as an input, a positive and a negative."""
    encoder = {"encoder": "faulty:Faulty", "settings": {"faults": str(faults)}}
    keys = {"mix": {"copies": 3}, "shards": {"samples": 12}, "groups": {"positives": 1, "negatives": 2}}
    return recipe_for(tmp_path, marked.parents[2], embeddings={**NO_ENCODERS, "speaker": encoder}, **keys)


@pytest.fixture
def one_encoder(plain_executor, monkeypatch):
    """Real actors, which Ray restarts."""
    monkeypatch.setattr("noisemill.pipeline.executor.pool.copies_that_fit", lambda *_: 1)
    return plain_executor


def assert_names(message, stage, marked):
    assert len(message.splitlines()) <= 4 and len(message) < 1200 and "same command" not in message, message
    assert re.search(rf"^While {stage}.*{re.escape(str(marked))}", message, re.MULTILINE), message
    assert set(re.findall(r"speech/s\d/\w+", message)) == {"speech/s3/marked"}


def test_an_encoder_that_raises_on_one_clip(command, recipe, executor, marked, faults, tmp_path):
    faults.write_text("raise\n" * PLENTY)
    result = command("build", tmp_path / "recipe.yaml", "--out", out := tmp_path / "out")
    message = result.stderr.partition("noisemill: ")[2]
    assert result.returncode == 2 and "Unsendable: a planted fault" in message
    assert_names(message, r"embedding with the speaker encoder: .*the sample \w{16} of .*", marked)
    assert re.search(r"noise/n\d/a\.wav", message) and str(out / "errors.log") in message
    assert re.search(r'faulty\.py", line \d+, in fail', (out / "errors.log").read_text())

    summary, shown = pipeline.info(out), command("info", out).stdout
    assert (summary["stage"], summary["is_alive"], summary["last_error"]["is_resumable"]) == ("writing", False, False)
    assert "has failed" in shown and str(marked) in shown and "same command" not in shown
    with lock_folder(out):
        assert "It is running." in command("info", out).stdout

    faults.write_text("")
    dataset, _ = build_dataset(recipe, out, executor)
    assert summary["shards"] < summary["total_shards"] == len(dataset.description.shards)
    assert_same_files(out, build_dataset(recipe, tmp_path / "fresh", executor)[0].folder)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "segfault"])
def test_an_encoder_that_is_killed_on_one_clip(recipe, one_encoder, marked, faults, tmp_path, capsys, how):
    faults.write_text(f"{how}\n" * PLENTY)
    with pytest.raises(UserError, match=r"^A worker was killed 3 times") as stop:
        build_dataset(recipe, tmp_path / "out", one_encoder)
    assert_names(str(stop.value), "embedding with the speaker encoder", marked)
    assert PLENTY - len(faults.read_text().split()) == 3
    printed, logged = "".join(capsys.readouterr()), (tmp_path / "out/errors.log").read_text()
    assert set(printed.splitlines()) == {"A worker was killed, or crashed."} and "Worker exit type" in logged
    assert how == "kill" or re.search(r'faulty\.py", line \d+ in fail', logged)


@pytest.mark.slow
def test_a_search_that_finds_no_fault_changes_no_batch(recipe, one_encoder, executor, faults, tmp_path):
    faults.write_text("kill\nkill\n")
    build_dataset(recipe, tmp_path / "out", one_encoder)
    assert not faults.read_text()
    assert_same_files(tmp_path / "out", build_dataset(recipe, tmp_path / "fresh", executor)[0].folder)


@pytest.mark.parametrize("fewest_clips", [1, 2])
def test_no_clip_is_blamed_for_a_fault_of_all_clips_or_of_their_batch(faults, monkeypatch, fewest_clips):
    choice = SpeakerChoice(encoder="faulty:Faulty", settings={"faults": str(faults)})
    actor = EncoderActor({"speaker": choice}, "cpu", torch.get_num_threads())
    encoder = actor.embedder.encoders["speaker"]
    encode = encoder._encode
    monkeypatch.setattr(encoder, "_encode", lambda clips: encode(clips) if len(clips) < fewest_clips else 1 / 0)
    jobs = {EmbeddingKey("speaker", name): np.ones(RATE, np.int16) for name in "ab"}
    with pytest.raises(WorkerError) as stop:
        actor.embed(jobs, RATE, {"a": "a.wav", "b": "b.wav"})
    assert message_of(stop.value).endswith("by zero\nWhile embedding: a chunk of 2 clips, such as a.wav")


@pytest.mark.parametrize("how", ["raise", pytest.param("kill", marks=pytest.mark.slow)])
def test_a_scan_that_fails_on_one_file(build, marked, tmp_path, monkeypatch, how):
    def scan_or_fail(keeper, jobs):
        checked = (faulty.fail(how) if "marked" in job.parts[0].path else (job, files) for job, files in jobs)
        return scan_jobs._scan_batch(keeper, checked)

    monkeypatch.setattr(scan_jobs, "_scan_batch", scan_or_fail)  # It travels to the workers, where that is as it was.
    monkeypatch.setattr(batches, "FEWEST_BATCHES", 1)
    with pytest.raises(UserError, match="a planted fault" if how == "raise" else "killed 3 times") as stop:
        build(marked.parents[2])
    assert_names(str(stop.value), "scanning speech", marked)
    assert pipeline.info(tmp_path / "dataset")["stage"] == "scanning"


@pytest.mark.parametrize(
    ("stage", "module", "name", "how"),
    [
        ("rendering", "building.writing.rendered", "encode_flac", "raise"),
        ("writing", "dataset.storage.shards", "encode_sample", "raise"),
        pytest.param("rendering", "building.writing.rendered", "encode_flac", "kill", marks=pytest.mark.slow),
        pytest.param("writing", "dataset.storage.shards", "encode_sample", "segfault", marks=pytest.mark.slow),
    ],
)
def test_a_shard_that_fails_on_one_sample(build, marked, monkeypatch, stage, module, name, how):
    def mix_or_fail(*arguments):
        from unittest.mock import patch

        from noisemill.pipeline.building.writing.tasks import mix_shard

        def work_or_fail(work, given, *others):
            length = len(given) if stage == "rendering" else given.metadata["num_samples"]
            return faulty.fail(how) if length == faulty.MARKED_SAMPLES else work(given, *others)

        place = sys.modules[f"noisemill.pipeline.{module}"]
        with patch.object(place, name, partial(work_or_fail, getattr(place, name))):
            return mix_shard._function(*arguments)

    monkeypatch.setattr(tasks, "mix_shard", tasks.task(mix_or_fail))
    with pytest.raises(UserError, match="a planted fault" if how == "raise" else "killed 3 times") as stop:
        build(marked.parents[2])
    assert_names(str(stop.value), rf"{stage}: the sample \w{{16}} of", marked)


def test_a_worker_that_ray_does_not_replace_gives_a_short_message(executor):
    with pytest.raises(UserError) as stop:
        get(ray.remote(max_retries=0)(lambda: os._exit(1)).remote(), "Auditing")
    assert re.fullmatch(r"A worker was killed.{,200}\nWhile auditing\.", message_of(stop.value))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Ray watches the memory on Linux only")
def test_rays_kill_for_lack_of_memory_is_told_in_a_line(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")  # Any use is too much.
    monkeypatch.setenv("RAY_task_oom_retries", "0")
    recipe = write_recipe(tmp_path / "recipe.yaml", corpus)
    result = noisemill("build", recipe, "--out", tmp_path / "out", "--workers", 1)
    assert re.search(r"noisemill: A machine ran out of memory.*\nWhile scanning", result.stderr), result.stderr
    assert len(result.stderr + result.stdout) < 1500, result.stderr
    assert "running low on memory" in (tmp_path / "out/errors.log").read_text()


def test_only_a_stop_that_needs_no_fix_promises_to_continue(command, build, tmp_path, monkeypatch):
    def stop_with(error):
        def stop(*_):
            raise error

        monkeypatch.setattr(builder, "survey", stop)
        with pytest.raises(UserError) as stopped:
            build()
        return str(stopped.value), command("info", tmp_path / "dataset").stdout

    assert all("The same command continues" in text for text in stop_with(KeyboardInterrupt()))
    assert all("same command" not in text and "No split" in text for text in stop_with(UserError("No split fits.")))

    def look_then_stop(*_):
        summary = pipeline.info(tmp_path / "dataset")
        assert summary["is_alive"] and summary["last_error"]["has_restarted"]
        raise SystemExit  # As a kill, it leaves no entry.

    monkeypatch.setattr(builder, "survey", look_then_stop)
    with pytest.raises(SystemExit):
        build()
    assert "left no error" in command("info", tmp_path / "dataset").stdout
    assert (tmp_path / "dataset/errors.log").read_text().count("started again") == 2
