"""Distortions named as module:Class. This module stands for the user's package."""

import pickle
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.samples.distorting import (
    Distortion,
    Size,
    apply_distortions,
    draw_distortions,
    find_contradiction,
)
from noisemill.recipes.distortions import DistortionKeys
from noisemill.recipes.loading import load_recipe
from support import RATE, source, voice

NAME = f"{__name__}:Sample"
RESULTS = {
    "sound": lambda audio: (audio.astype(np.float32), {"pair": (1, 2)}),
    "shorter": lambda audio: (audio[1:], {}),
    "nan": lambda audio: (audio * np.nan, {}),
    "silent": lambda audio: (audio * 0, {}),
    "pcm": lambda audio: (audio.astype(np.int16), {}),
    "array": lambda audio: (audio, {"curve": audio}),
    "infinite": lambda audio: (audio, {"gain": float("inf")}),
    "kind": lambda audio: (audio, {"kind": "clipping"}),
    "raises": lambda audio: 1 / 0,
}


@dataclass(frozen=True)
class Sample(Distortion):
    class Keys(DistortionKeys):
        result: Literal[tuple(RESULTS)] = "sound"

    result: str

    @classmethod
    def draw(cls, keys, size, rng):
        return cls(keys.result)

    def apply(self, audio, sample_rate):
        return RESULTS[self.result](audio)


def load(distortions):
    return load_recipe({"sources": [source("speech"), source("noise")], "mix": {"distortions": distortions}})


def distort(result):
    recipe = load({"clipping": {"probability": 1}, NAME: {"probability": 1, "result": result}, "order": "chain"})
    settings = pickle.loads(pickle.dumps(recipe)).mix.distortions
    return apply_distortions(draw_distortions(settings, Size(RATE, RATE), 0), voice(1), RATE)


def test_it_is_recorded_under_its_name_and_comes_first_in_a_chain():
    outside, clipping = distort("sound")[1]
    assert outside == {"kind": NAME, "result": "sound", "pair": [1, 2]} and clipping["kind"] == "clipping"
    assert load({NAME: {}}).model_dump()["mix"]["distortions"][NAME] == {"probability": 0.3, "result": "sound"}


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("shorter", "changed the shape"),
        ("nan", "gave audio that is not finite"),
        ("silent", "left no sound"),
        ("pcm", "must give its audio as a NumPy array of floats"),
        ("array", "has a record that JSON cannot hold"),
        ("infinite", "has a record that JSON cannot hold"),
        ("kind", "records a `kind`"),
        ("raises", "failed with ZeroDivisionError"),
    ],
)
def test_one_that_breaks_a_rule_is_refused_by_name(result, message):
    with pytest.raises(UserError, match=f"The distortion {NAME} {message}"):
        distort(result)


@pytest.mark.parametrize(
    ("distortions", "message"),
    [
        ({NAME: {"colour": 1}}, f"mix.distortions.{NAME}.colour: unknown key"),
        ({NAME: {"result": 1}}, f"mix.distortions.{NAME}.result: should be 'sound'"),
        ({NAME: None}, "is empty"),
        ({"not_installed:Hum": {}}, "mix.distortions: Cannot load the distortion not_installed:Hum"),
        ({"json:JSONDecoder": {}}, "must be a subclass of"),
    ],
)
def test_its_name_and_keys_are_checked_with_the_recipe(distortions, message):
    with pytest.raises(UserError, match=message):
        load(distortions)


def test_the_audit_passes_over_an_outside_name_and_faults_an_unknown_one():
    assert find_contradiction({"kind": "not_installed:Hum"}, np.ones(9), RATE) is None
    assert find_contradiction({"kind": "hum"}, np.ones(9), RATE) == "there is no such distortion"
