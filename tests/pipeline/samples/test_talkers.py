"""Talkers, enrolments and stems: their draws and their audio, on made-up clips."""

import io
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import soundfile

from noisemill.common.errors import UserError
from noisemill.manifests.audio.measures import Measures
from noisemill.manifests.clips import Clip
from noisemill.manifests.records import Tie
from noisemill.manifests.splits.splitting import Split
from noisemill.pipeline.audit.enrolment_check import repeats
from noisemill.pipeline.audit.levels import find_stem_fault
from noisemill.pipeline.building.writing.rendered import render_sample
from noisemill.pipeline.samples.enrolments import EnrolmentPicker
from noisemill.pipeline.samples.plan import SplitPlanner
from noisemill.pipeline.samples.render import render_target
from noisemill.recipes.corpora.simulated.shoebox import ShoeboxSource
from support import ARRIVALS, NO_ENCODERS, RATE, decibels, hiss, impulses, in_memory, made_up_recipe, source, voice

VARIED = {"copies": 3, "speed": [0.9, 1.1], "babble_probability": 0.2, "noises": [1, 2]}
VARIED |= {"clean_probability": 0.1, "noise_only_probability": 0.1}
TALKERS = {"talker_probability": 0.6, "absent_probability": 0.25}
CLIPPING = {"clipping": {"probability": 0.3}}


def clip(group, path, audio, start=0, **keys):
    audio = np.pad(audio, (start, 0)).astype(np.float32)
    keys = {"segment": start, "sha256": f"{group}/{path}", "audio": in_memory(audio), **keys}
    place = {"channel": 0, "sample_rate": RATE, "start": start, "num_samples": len(audio) - start}
    return Clip(source="s", path=f"{group}/{path}", group=group, location=f"{group}/{path}", **place, **keys)


@cache
def split(positions=1):
    speakers = [[clip(f"s{s}", n, voice(1 + 0.3 * n + s / 10, 10 * s + n)) for n in range(3)] for s in range(5)]
    noises = [[clip(f"n{n}", 0, hiss(0.8 + n, n) ** (1 + 2 * (n % 2)))] for n in range(4)]
    names = ["a.flac", *(f"a-talker-{n}.flac" for n in range(1, positions))]
    rooms = [
        [clip(room, name, np.roll(impulses(arrivals), 7 * n)) for n, name in enumerate(names)]
        for room, arrivals in ARRIVALS.items()
    ]
    return Split("train", speakers, noises, rooms)


def plans(split, mix, seed=0, **keys):
    speakers = [[clip.with_copies(mix.get("copies", 1)) for clip in clips] for clips in split.speakers]
    planner = SplitPlanner(replace(split, speakers=speakers), made_up_recipe(seed=seed, mix=mix, **keys))
    return planner.plan([slot for shard in planner.shards() for slot in shard])


def rendered(plan):
    sample = render_sample(plan)[0]
    return sample.metadata, {
        name: soundfile.read(io.BytesIO(flac), dtype="int16")[0] for name, flac in sample.audio.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_talkers_change_only_the_samples_that_get_one(seed):
    before, after = plans(split(), VARIED, seed), plans(split(4), VARIED | TALKERS, seed)
    assert 0 < sum(bool(plan.mixture.talker) for plan in after) < len(after)
    for old, new in zip(before, after, strict=True):
        assert (old.checksum() == new.checksum()) == (new.mixture.talker is None)
        assert new.mixture._replace(talker=None, kind=old.mixture.kind) == old.mixture
        assert new.mixture.kind == "absent" or (new.positives, new.negatives) == (old.positives, old.negatives)
    planners = (SplitPlanner(split(), made_up_recipe(seed=seed, mix=mix)) for mix in (VARIED, VARIED | TALKERS))
    old, new = (planner.plan_targets(range(15)) for planner in planners)
    assert old == new


def test_more_talkers_keep_those_that_there_were():
    fewer, more = (plans(split(), {"copies": 4, "talker_probability": share}) for share in (0.3, 0.8))
    assert all(old.mixture.talker in (None, new.mixture.talker) for old, new in zip(fewer, more, strict=True))


@pytest.mark.parametrize("seed", range(2))
def test_enrolments_and_stems_change_no_input(seed):
    mix = VARIED | TALKERS | {"copies": 1, "distortions": CLIPPING}
    more = plans(split(), mix, seed, groups={"enrolment_seconds": 1}, shards={"stems": True})
    for old, new in zip(plans(split(), mix, seed), more, strict=True):
        assert (old.mixture, old.positives, old.negatives) == (new.mixture, new.positives, new.negatives)
        assert render_sample(old)[0].audio.items() < render_sample(new)[0].audio.items()


def test_a_talker_is_someone_else_at_another_place_in_the_same_room():
    tied = replace(split(3), ties=(Tie(("s0", "s1"), 0.9),))
    drawn = plans(tied, {"copies": 20, "talker_probability": 1})
    pairs = {(plan.speech.group, plan.mixture.talker.clip.group) for plan in drawn}
    assert pairs == {(f"s{a}", f"s{b}") for a in range(5) for b in range(5) if a != b and a + b != 1}
    for plan in drawn:
        rir, talker = plan.mixture.rir, plan.mixture.talker
        assert 0 <= talker.start <= plan.num_samples - talker.num_samples
        assert talker.rir is None if rir is None else (talker.rir.group == rir.group and talker.rir != rir)
    assert {plan.mixture.talker.num_samples == plan.num_samples for plan in drawn} == {True, False}
    assert all(plan.mixture.talker.rir == plan.mixture.rir for plan in plans(split(), {"talker_probability": 1}))
    with pytest.raises(UserError, match="no speaker to be its competing talker"):
        plans(replace(split(), speakers=split().speakers[:1]), {"talker_probability": 1}, embeddings=NO_ENCODERS)


@pytest.mark.parametrize(
    "keys",
    [
        {"snr_over": "active_both", "level_dbfs": [-12, -3], "snr_db": [-10, 10], "distortions": CLIPPING},
        {"snr_over": "active_speech", "target": "early", "talker_db": [-15, 15]},
        {"level_dbfs": -50, "snr_db": [10, 20], "talker_db": [15, 20], "target": "reverberant"},
    ],
)
def test_levels_are_true_and_the_stems_add_up(keys):
    gains = set()
    for plan in plans(split(2), VARIED | TALKERS | keys, shards={"stems": True}):
        metadata, audio = rendered(plan)
        speech, noise, talker = (audio[name].astype(float) for name in ("speech", "noise", "talker"))
        gains.add(gain := metadata["stems_gain"])
        if not metadata["distortions"]:
            assert np.abs(speech + noise + talker - gain * audio["noisy"]).max() <= (0 if gain == 1 else 1.5)
        if plan.mixture.kind == "absent":
            assert not audio["clean"].any() and not speech.any() and talker.any() and metadata["text"] is None
        elif drawn := plan.mixture.talker:
            assert decibels(speech, talker[drawn.span]) == pytest.approx(metadata["talker"]["level_db"], abs=0.02)
            assert metadata["talker"]["level_db"] == pytest.approx(drawn.level_db, abs=0.1)
            assert drawn.rir or not np.delete(talker, drawn.span).any()
        assert find_stem_fault(metadata, audio) is None
    assert (min(gains) < 1) == ("distortions" in keys) or min(gains) > 0.8


@pytest.mark.parametrize("speed", [0.5, 0.87, 1, 1.13, 2])
def test_a_talker_is_played_at_the_samples_speed_for_all_of_its_span(speed):
    tones = [[clip(f"s{s}", 0, np.sin(2 * np.pi * 400 * np.arange(RATE + 999 * s) / RATE))] for s in range(3)]
    mix = {"talker_probability": 1, "talker_share": [0.9, 1], "speed": speed, "reverb_probability": 0, "copies": 3}
    for plan in plans(replace(split(), speakers=tones), mix | {"min_seconds": 0.5}, shards={"stems": True}):
        metadata, audio = rendered(plan)
        talker = audio["talker"][plan.mixture.talker.span].astype(float)
        assert np.abs(np.fft.rfft(talker, 4 * RATE)).argmax() / 4 == pytest.approx(400 * speed, abs=0.5)
        assert decibels(talker[-400:-160], talker) == pytest.approx(0, abs=0.5)
        assert metadata["talker"].get("speed", 1) == speed


def test_a_talker_and_an_enrolment_are_never_taken_from_a_pause():
    paused = [[clip(f"s{s}", n, np.pad(voice(1, s + 9 * n), 4 * RATE)) for n in range(2)] for s in range(2)]
    mix = {"talker_probability": 1, "talker_share": 0.1, "copies": 3}
    for plan in plans(replace(split(), speakers=paused), mix, groups={"enrolment_seconds": 1}):
        metadata = rendered(plan)[0]
        assert 3.4 < metadata["talker"]["offset_s"] < 4.7 and 3.9 < metadata["enrolment"]["offset_s"] < 4.1


def test_an_enrolment_is_the_same_clip_for_all_who_draw_it_and_is_the_one_that_is_embedded():
    planner = SplitPlanner(split(), made_up_recipe(mix=VARIED, groups={"enrolment_seconds": 1.2}))
    for plan in planner.plan(planner.shards()[0]):
        [embedded] = planner.plan_targets(plan.references[-1:])
        assert plan.enrolment.clip.group == plan.speech.group and plan.enrolment.clip.path != plan.speech.path
        assert np.array_equal(pcm := rendered(plan)[1]["enrolment"], render_target(embedded))
        assert len(pcm) == 1.2 * RATE and decibels(pcm.astype(float), 32768.0) == pytest.approx(-26, abs=0.01)


def test_what_an_enrolment_is_drawn_from():
    def drawn(*others, **keys):
        picker = EnrolmentPicker([clip("a", 0, np.ones(50), 100, **keys), *others], 40)
        return {picker.draw(0, seed * 0x9E3779B97F4B % 2**48) for seed in range(1, 40)}

    short, long, measured = np.ones(20), np.ones(50), Measures(*[1.0] * len(Measures._fields))
    later, overlapping = clip("a", 0, long, 150), clip("a", 0, long, 120)
    assert drawn(later, clip("a", 1, short), clip("a", 2, long), clip("a", 3, long)) == {3, 4}
    assert drawn(later, clip("a", 1, short)) == {2}
    assert drawn(overlapping, later) == {2}
    assert drawn() == drawn(overlapping) == drawn(clip("joined", 1, long)) == {None}
    assert drawn(clip("a", "copy", long, 100, sha256="a/0")) == {None}
    assert drawn(clip("a", "copy", long, measured=measured), measured=measured) == {None}
    assert drawn(later, clip("a", 1, long), train_only=True) == {1}


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
def test_a_repeat_is_heard_at_any_lag_and_level_and_other_speech_is_none(rate):
    speech, other = (10_000 * voice(3, seed, rate) for seed in range(2))
    assert repeats(0.3 * speech[rate + 1 :], speech[: 2 * rate], rate) and repeats(speech[3:], -speech, rate)
    assert not repeats(speech[: rate + rate // 2], speech[rate + rate // 2 :], rate)
    assert not repeats(other, speech, rate) and not repeats(other, 0 * speech, rate)


def test_further_positions_leave_a_simulated_room_as_it_was():
    rooms = {"name": "sim", "role": "rir", "corpus": "shoebox", "rt60_s": [0.15, 0.2]}
    sources = [source("speech"), source("noise"), rooms]
    mixes = {}, {"splits": {"mix": {"test": TALKERS}}}
    plain, wide = (made_up_recipe(sources=sources, **keys).sources[2] for keys in mixes)
    assert isinstance(wide, ShoeboxSource) and (len(plain.endings), len(wide.endings)) == (1, 4)
    [alone], (first, *others) = (room.simulate_group(RATE, np.random.default_rng(1)) for room in (plain, wide))
    assert np.array_equal(alone, first) and len({rir.tobytes() for rir in (first, *others)}) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mix": {"talker_probability": 0.5, "talker_db": [0, 40]}}, "could put a voice or the noise below"),
        ({"shards": {"stems": True}, "embeddings": {"noise": {"encoder": "whisper"}}}, "their own use for that name"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(ValueError, match=message):
        made_up_recipe(**keys)
