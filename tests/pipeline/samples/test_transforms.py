"""audiomentations' transforms, as a recipe names them."""

import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.signal import correlate

from noisemill.common.errors import UserError
from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.samples.distorting import Size, apply_distortions, draw_distortions
from noisemill.pipeline.samples.transform_rules import ACCEPTED, REFUSED
from noisemill.recipes.distortions import Distortions
from noisemill.recipes.loading import load_recipe
from noisemill.recipes.schema import Recipe
from support import RATE, decibels, hiss, voice

AUDIO = voice(0.5) + 0.1 * hiss(0.5)
OPTIONS = {"Clip": {"a_max": 0.3}, "GainTransition": {"max_duration": 0.3}}


def draw(seed, *names, **keys):
    entries = [{"transform": name, "probability": 1, "options": OPTIONS.get(name, {})} for name in names]
    return draw_distortions(Distortions(audiomentations=entries, **keys), Size(len(AUDIO), RATE), seed)


def lag(audio, reference):
    return int(correlate(audio, reference).argmax()) - len(reference) + 1


def test_every_transform_is_accepted_or_has_a_reason():
    import audiomentations

    classes = {name for name, value in vars(audiomentations).items() if isinstance(value, type)}
    assert classes == ACCEPTED | REFUSED.keys() and not ACCEPTED & REFUSED.keys()


@pytest.mark.parametrize("name", sorted(ACCEPTED))
def test_a_transform_keeps_timing_polarity_and_gain_and_its_record_replays(name):
    import audiomentations

    for seed in range(4):
        chain = draw(seed, name)
        random.seed(7), np.random.seed(7)
        distorted, [record] = apply_distortions(chain, AUDIO, RATE)
        assert (random.random(), np.random.rand()) == (random.Random(7).random(), np.random.RandomState(7).rand())
        assert lag(distorted, AUDIO) == 0 and 0 < distorted @ AUDIO / (AUDIO @ AUDIO) < 1.05
        np.testing.assert_allclose(apply_distortions(chain, AUDIO / 64, RATE)[0], distorted / 64, atol=1e-9)
        assert json.loads(json.dumps(record, allow_nan=False)) == record

        random.seed(record["seed"]), np.random.seed(record["seed"])
        stock, peak = getattr(audiomentations, record["transform"])(**record["options"], p=1), np.abs(AUDIO).max()
        expected = stock((AUDIO / peak).astype(np.float32), RATE) * peak * 10 ** (record.get("makeup_db", 0) / 20)
        np.testing.assert_allclose(distorted, expected, atol=1e-6)
        assert stock.parameters == {"should_apply": True, **record["parameters"]}
        if name.startswith("Add"):
            assert record["added_snr_db"] == pytest.approx(decibels(AUDIO, distorted - AUDIO), abs=0.01)


def test_transforms_keep_real_speech_in_time(real_audio):
    for seed, path in enumerate(sorted(real_audio.glob("speech/*/*.flac"))[::20]):
        speech = read_whole(str(path), RATE)[0][: 2 * RATE].astype(float)
        for transform in draw(seed, *sorted(ACCEPTED)):
            assert lag(transform.apply(speech, RATE)[0], speech) == 0, transform


def test_threads_and_other_users_of_the_global_generators_change_nothing():
    chains = [draw(seed, "AddColorNoise", "TimeMask", "LowPassFilter") for seed in range(24)]

    def render(chain):
        random.seed(), np.random.seed()
        return apply_distortions(chain, AUDIO, RATE)[0].tobytes()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(render, chains)) == list(map(render, chains))
    assert len(set(map(render, chains))) == len(chains)


def test_each_entry_draws_on_its_own():
    [alone] = draw(0, "TimeMask")
    chain = draw(0, "BitCrush", "TimeMask", "TimeMask", order="chain")
    assert chain[1] == alone != chain[2] and len(draw(0, "Clip", "Clip", at_most=1)) == 1


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        *((f"{{transform: {name}}}", f"audiomentations.0.transform: {name} {REFUSED[name][:20]}") for name in REFUSED),
        ("{transform: TanhDistorsion}", "Did you mean TanhDistortion"),
        ("{transform: core}", "not a transform that is known"),
        ("{probability: 1}", "audiomentations.0.transform: this key is required"),
        ("{transform: BitCrush, options: {p: 1}}", "Write probability"),
        ("{transform: TimeMask, options: {band: 1}}", "no option band here. It takes min_band_part"),
        ("{transform: LowPassFilter, options: {zero_phase: false}}", "would delay the input"),
        ("{transform: TanhDistortion, options: {max_distortion: 2}}", "TanhDistortion failed .* Check its options"),
        ("{transform: AddColorNoise, options: {max_snr_db: high}}", "AddColorNoise failed"),
        ("{transform: AddColorNoise, options: {max_snr_db: [1, 2]}}", "one finite number"),
        ("{transform: Clip}", "shares of the input's peak"),
    ],
)
def test_the_recipe_is_refused_with_the_reason(entry, message):
    with pytest.raises(UserError, match=message):
        load_recipe("folders", [f"mix.distortions.audiomentations=[{entry}]"])


def test_a_split_inherits_the_transforms_and_the_stored_recipe_says_the_same():
    changes = ["mix.distortions.audiomentations=[{transform: BitCrush}]", "splits.mix.test.snr_db=3"]
    recipe = load_recipe("folders", changes)
    assert recipe.mix_of("test").distortions == recipe.mix.distortions
    assert Recipe.model_validate_json(recipe.model_dump_json()).model_dump_json() == recipe.model_dump_json()


@pytest.mark.slow
def test_a_recipe_without_transforms_does_not_import_the_library():
    code = "import sys, noisemill.recipes.loading as own; own.load_recipe('universal'); print(*sys.modules)"
    assert "audiomentations" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
