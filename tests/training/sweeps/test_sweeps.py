import csv
import json
import os
import signal
import subprocess
import time
from dataclasses import replace

import faulty
import pytest
import yaml
from safetensors.torch import load_file

from noisemill import training
from noisemill.common.errors import UserError
from noisemill.training.sweeps.grid import SHIPPED, load_experiment
from noisemill.training.sweeps.runs import plan_jobs, train_all
from noisemill.training.trainer.config import load_config
from support import COMMAND


@pytest.fixture
def write_sweep(tiny_run, tmp_path):
    def write(**keys):
        (path := tmp_path / "trial.yaml").write_text(
            yaml.safe_dump({"systems": {"D": str(tiny_run / "config.yaml")}, **keys}, sort_keys=False)
        )
        return path

    return write


def load_text(tmp_path, text, *overrides):
    (tmp_path / "sweep.yaml").write_text(text)
    return load_experiment(tmp_path / "sweep.yaml", overrides)


def test_the_papers_grids():
    ablation, weights, steps, harmonic, small = (
        load_experiment(name).trials
        for name in ("ss-fmse-ablation", "ss-fmse-infonce", "ss-fmse-steps", "hfmse-ablation", "small")
    )
    assert len(list(SHIPPED.iterdir())) == 6

    def branches(trials):
        models = {trial.system: trial.config.model for trial in trials}
        return {
            name: (bool(model.semantic), model.speaker and model.speaker.infonce_weight)
            for name, model in models.items()
        }

    table_6 = {"A": (False, None), "B1": (False, 0), "B2": (False, 0.1), "C": (True, None), "D": (True, 0.1)}
    assert branches(ablation) == table_6 and [trial.config.seed for trial in ablation] == 5 * [0, 1, 2, 3, 4]
    assert branches(weights) == {
        f"D infonce_weight={weight}": (True, weight) for weight in (0.01, 0.05, 0.1, 0.2, 0.5, 0.9)
    }
    assert [trial.config.sampling.steps for trial in steps[::5]] == [4, 8, 16, 32]
    assert len({trial.config for trial in harmonic}) == 5
    del table_6["B1"]
    assert branches(small) == table_6 | {"HFMSE": (False, None), "combined": (True, 0.1)}


def test_each_row_of_quicks_ablation_is_another_model():
    trials = load_experiment("quick-ablation").trials
    assert len({repr(trial.config) for trial in trials}) == len(trials) > len({trial.system for trial in trials}) > 5


def test_changes_apply_in_order_and_may_be_nested(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: ss-fmse\ntrainer: {epochs: 3}")
    text = """
    systems: {1: mine.yaml, "no": {config: ss-fmse, set: {trainer: {clip_norm: 2, warmup_steps: 7}}}}
    set: {trainer.clip_norm: 5, trainer.steps: 10}
    grid: {trainer.warmup_steps: [1, 2], trainer: {learning_rate: [1e-5]}}
    scoring: {metrics: [SI-SDR, dnsmos]}
    """
    experiment = load_text(tmp_path, text, "set.trainer.steps=20")
    assert experiment.scoring.metrics == ("si_sdr", "dnsmos_sig", "dnsmos_bak", "dnsmos_ovrl")
    trials = experiment.trials
    assert [trial.system for trial in trials[1:3]] == [
        "1 warmup_steps=2 learning_rate=1e-05",
        "no warmup_steps=1 learning_rate=1e-05",
    ]
    base = replace(load_config("ss-fmse").trainer, steps=20, learning_rate=1e-5)
    assert trials[1].config.trainer == replace(base, epochs=3, clip_norm=5, warmup_steps=2)
    assert trials[2].config.trainer == replace(base, clip_norm=2, warmup_steps=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("systems: {A: ss-fmse-a}\nset: {model.semantic.width: 8}", "systems.A: it has no model.semantic"),
        ("systems: {C: ss-fmse-c}\ngrid: {model.speaker.infonce_weight: [0.5]}", "systems.C: it has no model.speaker"),
        ("systems: {A: nothing}", "systems.A: nothing: no such file"),
        ("systems: {D: ss-fmse}\nset: {trainer.stepz: 1}", "Did you mean steps"),
        ("systems: {D: ss-fmse}\ngrid: {seed: [0, 1]}", "List the seeds under"),
        ("systems: {D: ss-fmse}\ngrid: {trainer.steps: 4}", "should be a list"),
        ("systems: {D: ss-fmse}\ngrid: {trainer.steps: [4, 4]}", "4 is listed twice"),
        ("systems: {D: ss-fmse}\nseeds: [1, 1]", "1 is listed twice"),
        ("systems: {D: ss-fmse}\nseeds: 5", "seeds: should be a list"),
        ("systems: {D: ss-fmse}\nscoring: {metrics: [pseq]}", "pseq"),
        ("systems: {D: ss-fmse}\nscoring: {metric: [pesq]}", "Did you mean metrics"),
        (f"systems: {{D: ss-fmse}}\ngrid: {{a: {[*range(40)]}, b: {[*range(40)]}}}", "1,600 trials"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_text(tmp_path, text)


def test_trials_share_a_run_if_they_would_learn_the_same(write_sweep, light_dataset, tmp_path):
    def runs(**keys):
        return [job.run for job in plan_jobs(load_experiment(write_sweep(**keys)).trials, data, tmp_path)]

    data = [str(light_dataset.folder)]
    (alone,) = runs()
    assert runs(grid={"sampling.steps": [1, 2], "trainer.log_every": [7]}) == [alone, alone]
    weights = runs(grid={"model.speaker.infonce_weight": [0.1, 0.5]}, seeds=[0, 1])
    assert weights[0] == alone and len(set(weights)) == 4
    with pytest.raises(UserError, match="D trains at 24000 Hz"):
        runs(set={"model.mel.sample_rate": 24000})
    data *= 2
    with pytest.raises(UserError, match="both at 16000 Hz"):
        runs()


def test_a_leak_is_refused_before_any_training(write_sweep, light_dataset, build, tmp_path):
    trained_on = next(group for kind, group, split in light_dataset.groups() if (kind, split) == ("speaker", "train"))
    other, out = build(splits={"pin": {"test": [trained_on]}}), tmp_path / "out"
    file = write_sweep(scoring={"metrics": ["si_sdr"]})
    with pytest.raises(UserError, match=f"the split test of {other.folder}"):
        training.sweep(file, light_dataset.folder, out, test_data=other.folder)
    assert not out.exists()


@pytest.mark.slow
def test_a_run_that_fails_does_not_stop_the_others(write_sweep, light_dataset, tiny_run, executor, tmp_path):
    trials = load_experiment(write_sweep(grid={"trainer.learning_rate": [1e30, 2e-3]})).trials
    ruined, sound = plan_jobs(trials, [str(light_dataset.folder)], tmp_path)
    with pytest.raises(UserError, match=r"(?s)1 of 2 runs failed.*ruined: The loss or its gradient stopped being"):
        train_all({"ruined": ruined, "sound": sound}, executor)
    ours, alone = (load_file(run / "model.safetensors") for run in (sound.run, tiny_run))
    assert all(ours[name].allclose(alone[name], atol=1e-3) for name in alone)


@pytest.mark.slow
def test_a_sweep_that_was_stopped_continues_and_ends_with_its_table(command, write_sweep, light_dataset, tmp_path):
    file = write_sweep(
        set={"trainer.steps": 300, "trainer.log_every": 1, "trainer.previews": 0},
        grid={"sampling.steps": [1, 2]},
        seeds=[0, 1],
        scoring={"metrics": ["si_sdr"]},
    )
    out = tmp_path / "out"
    arguments = ["sweep", file, "--data", light_dataset.folder, "--out", out, "--workers", 1]
    listed = command(*arguments, "--dry-run")
    assert listed.returncode == 0 and listed.stdout.count("-seed-1") == 2 and not out.exists()

    with (tmp_path / "output.txt").open("w") as output:
        process = subprocess.Popen(
            [COMMAND, *map(str, arguments)], stdout=output, stderr=output, start_new_session=True
        )
    try:
        while process.poll() is None and not any(log.stat().st_size for log in out.glob("runs/*/log.jsonl")):
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)  # As Ctrl-C does.
        assert process.wait(400) == 130, (tmp_path / "output.txt").read_text()
    finally:
        process.kill()
    assert [path.parent.name[-6:] for path in out.glob("runs/*/state.safetensors")] == ["seed-0"]

    result = command(*arguments)
    assert result.returncode == 0, result.stderr
    assert "of this run's 300 steps" in result.stderr
    logs = [log.read_text().splitlines() for log in out.glob("runs/*/log.jsonl")]
    assert [[json.loads(line)["step"] for line in log] for log in logs] == 2 * [[*range(1, 301)]]
    with (out / "scores/trial/summary.csv").open() as summary:
        rows = {row["system"]: row for row in csv.DictReader(summary) if row["subset"] == "all"}
    assert list(rows) == ["unprocessed", "D steps=1", "D steps=2"]
    assert rows["D steps=1"]["mean"] != rows["D steps=2"]["mean"] and float(rows["D steps=1"]["std"]) > 0
    assert (out / "scores/trial/steps.png").exists()


@pytest.mark.slow
def test_a_trusted_encoder_is_trusted_in_every_run(command, write_sweep, build, tmp_path):
    encoder, out = f"{faulty.__name__}:Faulty", tmp_path / "out"
    dataset = build(embeddings={"semantic": None, "speaker": {"encoder": encoder, "settings": {"faults": os.devnull}}})
    changes = {"data.crop_seconds": 1, "model.semantic": None, "trainer.steps": 1, "trainer.previews": 0}
    file = write_sweep(set=changes, scoring={"metrics": ["si_sdr"]})
    arguments = ["sweep", file, "--data", dataset.folder, "--out", out]
    assert f"add --trust {encoder}" in command(*arguments).stderr and not out.exists()
    result = command(*arguments, "--trust", encoder)
    assert result.returncode == 0 and (out / "scores/trial/summary.csv").exists(), result.stderr
