import re

import numpy as np
import pytest
import soundfile

from noisemill.cli.demo.corpus import demo_recipe
from noisemill.cli.demo.run import run_demo
from noisemill.recipes.errors import UserError
from support import noisemill, voice, write, write_recipe


def assert_is_a_plain_mistake(result, message):
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr


def test_plan_needs_no_weights_and_writes_nothing(corpus, tmp_path):
    recipe = write_recipe(tmp_path / "recipe.yaml", corpus, embeddings={})
    result = noisemill("plan", recipe, "--set", "mix.copies=1000", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    # 28.08 s of speech, a thousand times, at 205 kB of Qwen2-Audio and 37 kB of FLAC a second.
    assert re.search(r"all\s+16,000\s+7\.800\s+7\.\d GB", result.stdout)
    assert list(tmp_path.iterdir()) == [recipe]


def test_mistakes_exit_2_with_one_message(corpus, tmp_path):
    recipe = write_recipe(tmp_path / "recipe.yaml", corpus)
    assert_is_a_plain_mistake(noisemill("plan", recipe, "--set", "mix.[b]snr=1"), "mix.[b]snr: unknown key")
    assert_is_a_plain_mistake(noisemill("build", "nothing.yaml", "--out", tmp_path), "nothing.yaml: no such file")
    result = noisemill("train", "ss-fmse-small", "--data", tmp_path, "--out", tmp_path / "run")
    assert_is_a_plain_mistake(result, "not a finished dataset")


def test_enhance_goes_on_past_a_bad_file_and_says_so(tiny_run, tmp_path):
    good = write(tmp_path / "take [1].ogg", voice(1, rate=22050), 22050)
    (bad := tmp_path / "bad.wav").write_text("not audio")
    broken = write(tmp_path / "nan.wav", np.full(9000, np.nan), subtype="FLOAT")
    result = noisemill("enhance", tiny_run, bad, good, broken, "--out", tmp_path / "out", "--steps", 2)
    assert_is_a_plain_mistake(result, "bad.wav: cannot be read")
    assert "nan.wav: it holds samples that are not finite" in result.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["take [1].wav"]
    assert soundfile.info(tmp_path / "out/take [1].wav").frames == 22050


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
