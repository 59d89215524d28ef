from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import kstest

from noisemill.pipeline.samples.plan import SplitPlanner
from support import RATE, made_up_clips, made_up_recipe, split_up


def plan(clips, **keys):
    recipe = made_up_recipe(**{"splits": {"fractions": {"train": 1}}, **keys})
    planner = SplitPlanner(split_up(clips, recipe)[0], recipe)
    return [sample for slots in planner.shards() for sample in planner.plan(slots)]


def test_draws_follow_the_recipe():
    samples = plan(made_up_clips(20, 5, 5), mix={"copies": 40})
    assert len({sample.key for sample in samples}) == len(samples) > 3200
    draws = [sample.mixture for sample in samples]
    assert kstest([draw.snr_db for draw in draws], "uniform", (-5, 25)).pvalue > 0.01
    assert kstest([draw.level_dbfs for draw in draws], "uniform", (-35, 20)).pvalue > 0.01
    assert np.mean([draw.rir is not None for draw in draws]) == pytest.approx(0.4, abs=0.03)
    assert len({sample.speech.group for sample in samples[:30]}) > 10
    assert all(len({sample.mixture, *sample.positives}) == 3 for sample in samples)
    choices = plan(made_up_clips(9, 2, 2), mix={"snr_db": {"choices": [-5, 0, 5]}})
    assert {sample.mixture.snr_db for sample in choices} == {-5, 0, 5}


def test_more_speech_and_other_groupings_leave_a_samples_draws_alone():
    clips = made_up_clips(12, 4, 4)
    before = plan({**clips, "speaker": clips["speaker"][:20]})
    after = plan(clips, groups={"positives": 5, "negatives": 1}, shards={"samples": 7}, mix={"copies": 2})
    draws = {sample.key: sample.mixture for sample in after}
    assert all(draws[sample.key] == sample.mixture for sample in before)


@pytest.mark.parametrize("speakers", [2, 3, 9, 30])
def test_negatives_are_other_speakers_and_as_varied_as_possible(speakers):
    samples = plan(made_up_clips(speakers, 2, 2), mix={"copies": 2})
    speaker_of = {sample.key: sample.speech.group for sample in samples}
    for sample in samples:
        assert len(sample.negatives) == 8
        assert all(speaker_of[negative.key] == negative.speaker != sample.speech.group for negative in sample.negatives)
        assert len({negative.speaker for negative in sample.negatives}) == min(8, speakers - 1)


@pytest.mark.parametrize("bark_s", [0, 250, 599])
def test_a_lone_sound_in_a_long_silence_is_always_found(bark_s):
    clips = made_up_clips(4, 1, 1)
    start, end = bark_s * RATE, (bark_s + 1) * RATE
    silences = tuple(span for span in ((0, start), (end, 600 * RATE)) if span[0] < span[1])
    clips["noise"] = [replace(clips["noise"][0], num_samples=600 * RATE, silences=silences)]
    samples = plan(clips)
    for sample in samples:
        for draw in (sample.mixture, *sample.positives):
            overlap = min(end, draw.noise_offset + sample.speech.num_samples) - max(start, draw.noise_offset)
            assert overlap >= RATE / 4
    assert any(sample.mixture.replaced_crop for sample in samples)
