import json
import re
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import soundfile

from noisemill.common.errors import UserError
from noisemill.training import enhance
from noisemill.training.demo.corpus import demo_recipe
from noisemill.training.demo.run import run_demo
from noisemill.training.enhancer import several_gpus as enhance_on_gpus
from noisemill.training.enhancer import workers
from noisemill.training.enhancer.files import pair_outputs
from support import noisemill, voice, write, write_recipe


def assert_is_a_plain_mistake(result, message):
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr


@pytest.fixture
def run_here(command):
    """The standard output of a command that succeeds."""

    def run(*arguments):
        result = command(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.slow
def test_plan_needs_no_weights_and_writes_nothing(run_here, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = write_recipe(tmp_path / "recipe.yaml", corpus, embeddings={})
    output = run_here("plan", recipe, "--set", "mix.copies=1000")
    # 28.08 s of speech, a thousand times, at 205 kB of Qwen2-Audio and 37 kB of FLAC a second.
    assert re.search(r"all\s+16,000\s+7\.800\s+7\.\d GB", output)
    assert "A build would take roughly" in output and "assumed, not measured" in output
    assert list(tmp_path.iterdir()) == [recipe]
    assert re.search(r"semantic\s+qwen2-audio\s+Qwen/Qwen2-Audio-7B\s+16\.8 GB\s+15\.5 GB", output)
    planned = json.loads(run_here("plan", recipe, "--set", "mix.copies=1000", "--json"))
    assert [cost["encoder"] for cost in planned["encoder_costs"]["encoders"]] == ["qwen2-audio", "campplus"]
    timing = planned["estimated_time"]
    # Qwen2-Audio takes about 400 GFLOP for a second of audio.
    assert timing["embedding_on_one_gpu_s"] == pytest.approx(28_080 * 400e9 / 400e12, rel=0.1)
    assert timing["on_cpus_s"] > timing["with_one_gpu_s"] > timing["mixing_s"] > 0


def test_with_json_a_plan_and_its_build_print_nothing_else(run_here, corpus, tmp_path):
    command = [write_recipe(tmp_path / "recipe.yaml", corpus), "--out", tmp_path / "data", "--json"]
    plan, built, again = (json.loads(run_here(name, *command)) for name in ("plan", "build", "build"))
    assert plan["splits"] == built["splits"] and plan["estimated_time"]["embedding_on_cpus_s"] == 0
    assert built["bytes"]["train"] == sum(shard.stat().st_size for shard in tmp_path.glob("data/train/*.tar"))
    assert (built["written_shards"], built["kept_shards"]) == (again["kept_shards"], again["written_shards"]) == (3, 0)


def test_the_version_needs_no_heavy_library():
    code = "import sys; sys.modules.update(numpy=None, pydantic=None); from noisemill.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, f"noisemill {version('noisemill')}\n")


def test_mistakes_exit_2_with_one_message(command, corpus, tmp_path):
    recipe = write_recipe(tmp_path / "recipe.yaml", corpus)
    assert_is_a_plain_mistake(noisemill("plan", recipe, "--set", "mix.[b]snr=1"), "mix.[b]snr: unknown key")
    assert_is_a_plain_mistake(command("build", "nothing.yaml", "--out", tmp_path), "nothing.yaml: no such file")
    result = command("train", "ss-fmse-small", "--data", tmp_path, "--out", tmp_path / "run")
    assert_is_a_plain_mistake(result, "not a finished dataset")


def test_enhance_goes_on_past_a_bad_file_and_says_so(command, tiny_run, tmp_path):
    good = write(tmp_path / "take [1].ogg", voice(1, rate=22050), 22050)
    (bad := tmp_path / "bad.wav").write_text("not audio")
    broken = write(tmp_path / "nan.wav", np.full(9000, np.nan), subtype="FLOAT")
    result = command("enhance", tiny_run, bad, good, broken, "--out", tmp_path / "out", "--steps", 2)
    assert_is_a_plain_mistake(result, "bad.wav: it holds no audio in a known format")
    assert "nan.wav: it holds samples that are not finite" in result.stderr
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"take [1].wav", ".noisemill-enhanced.json"}
    assert soundfile.info(tmp_path / "out/take [1].wav").frames == 22050


@pytest.mark.slow
def test_files_shared_among_actors_are_enhanced_as_by_one_process(tiny_run, executor, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "LIGHT_BYTES", 0)
    monkeypatch.setattr(enhance_on_gpus, "FILES_PER_TASK", 1)
    files = [write(tmp_path / f"{seed}.wav", voice(1, seed)) for seed in range(2)]
    (bad := tmp_path / "bad.wav").write_text("not audio")
    shared = enhance_on_gpus.FileEnhancer(tiny_run, tmp_path / "shared", 5, {}, {"steps": 2})
    (failure,) = shared.enhance(pair_outputs([*files, bad], shared.out), executor)
    assert "bad.wav" in failure
    enhance(tiny_run, files, tmp_path / "alone", steps=2, seed=5, device="cpu")
    for file in files:
        ours, theirs = (soundfile.read(tmp_path / folder / file.name)[0] for folder in ("shared", "alone"))
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.slow
def test_the_demo_scores_better_after_than_before(tmp_path):
    result = noisemill("demo", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    before, after = (
        np.array(re.search(rf"^\s*{row}\s+(.*)", result.stdout, re.MULTILINE)[1].split(), float)
        for row in ("unprocessed", "enhanced")
    )
    assert len(before) == 3 and (after > before).all()


def test_a_voices_variants_stay_in_one_split():
    pins = demo_recipe("corpus")["splits"]["pin"]
    train, test = ({speaker.split("-")[0] for speaker in pins[split]} for split in ("train", "test"))
    assert (train, test) == ({"voices:ljspeech", "voices:john"}, {"voices:cori"})


def test_the_demo_leaves_other_folders_alone(tmp_path):
    (tmp_path / "dataset").mkdir()
    with pytest.raises(UserError, match="holds other files"):
        run_demo(tmp_path, None)
    assert (tmp_path / "dataset").exists()
