"""Features in combination. NOISEMILL_TEST_SEEDS=100:200 runs other seeds than the suite's."""

import os
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from combinations.story import Story
from noisemill.common.errors import UserError
from noisemill.pipeline.building import dataset_writer
from noisemill.pipeline.building.planning.negatives import KnownNegatives
from noisemill.pipeline.building.sources import survey
from noisemill.pipeline.dataset import filtering
from noisemill.pipeline.dataset.remixing import remixer
from noisemill.pipeline.dataset.remixing.stored_clips import ClipTable
from noisemill.pipeline.samples import metadata, mixing, plan, render
from noisemill.training import ShardLoader

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, given.split(":"))) if (given := os.environ.get("NOISEMILL_TEST_SEEDS")) else range(3)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """It would take longer than all the rest."""
    monkeypatch.setattr(dataset_writer, "_write_report", lambda *_: None)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(tmp_path, seed):
    try:
        Story(tmp_path, seed).tell()
    except UserError as error:
        if "with a target to be its negative" not in str(error):
            raise
        pytest.skip("this seed gives a split of two speakers, of whom one has only samples of noise")


def test_the_audit_allows_for_a_talker_whose_room_rings_on(tmp_path):
    story = Story(tmp_path, 0)
    mix = {"target": "reverberant", "reverb_probability": 1, "talker_probability": 1, "talker_share": 0.2, "snr_db": 20}
    story.keys |= {"mix": {"copies": 1, **mix}, "shards": {"stems": False}}
    story.keys["splits"]["mix"] = {}
    assert max(sample["json"]["talker"]["tail_db"] for sample in story.build().samples.values()) > 0.5


def test_no_copy_of_a_recording_is_its_enrolment(tmp_path):
    story = Story(tmp_path, 0)
    story.keys |= {"mix": {"copies": 1}, "shards": {"remixable": True, "stems": False}}
    story.keys["groups"]["enrolment_seconds"], story.keys["splits"]["pin"] = 1, {"train": ["speech:p0"]}
    version = story.build()
    fresh = [labels for batch in ShardLoader(version.folder, "train", remix=True) for labels in batch.metadata]
    every = [*fresh, *(sample["json"] for sample in version.samples.values())]
    assert ["enrolment" in labels for labels in every if labels["speech"]["path"].startswith("p0/")] == [False] * 4
    assert any("enrolment" in labels for labels in fresh)
    story.remake("train")


def after(owner, name, change):
    """Plants `change(result, *arguments)` in a function."""
    function = getattr(owner, name)
    return owner, name, lambda *arguments, **keys: change(function(*arguments, **keys), *arguments)


def with_all_noises(splitting, *_):
    noises = [group for split in splitting.splits for group in split.noises]
    return replace(splitting, splits=[replace(split, noises=noises) for split in splitting.splits])


def shift_the_noise(entries, _):
    return [entry | {"offset_s": entry["offset_s"] + 0.001} for entry in entries]


def remix(**options):
    return lambda story: story.load(story.versions, remix=True, **options)


NOTHING, TURNS = (lambda story: None), count()
# Each fault's message, the keys of `mix` and the step after the first build that should show it, and the fault.
FAULTS = {
    "loud noise": ("true: SNR", {}, NOTHING, after(render, "mix", lambda m, *_: replace(m, snr_db=m.snr_db + 0.3))),
    "late target": (
        "true: target",
        {},
        NOTHING,
        after(render, "mix", lambda mixture, *_: replace(mixture, clean=np.roll(mixture.clean, 1))),
    ),
    "other noise": ("true: input", {}, NOTHING, after(metadata, "_describe_noise", shift_the_noise)),
    "quiet talker": (
        "true: talker's level",
        {"talker_probability": 1},
        NOTHING,
        after(render, "mix", lambda mixture, *_: replace(mixture, talker_db=(mixture.talker_db or 0) + 0.3)),
    ),
    "copy enrolled": ("true: enrolment of other", {}, NOTHING, (survey, "mark_copies", lambda speech, *_: speech)),
    "no direct path": (
        "true: direct path",
        {"target": "reverberant"},
        remix(mix={"target": "early", "reverb_probability": 1}),
        (ClipTable, "has_direct_path", lambda *_: True),
    ),
    "blind filter": (
        "true: filtered speech",
        {"noise_only_probability": 1},
        remix(where="consent is not false", mix={"noise_only_probability": 0}),
        (
            filtering,
            "_with_all_speech",
            lambda dataset, split, index, *_: index.append_column("consent", [[None] * len(index)]),
        ),
    ),
    "shared noises": ("disjoint: noise", {}, NOTHING, after(survey, "make_splits", with_all_noises)),
    "unnamed files": (r"accounted for: \w+/", {}, NOTHING, (survey.Survey, "_skipped", lambda _: {})),
    "unseeded level": (
        "repeatable: build",
        {},
        Story.build_again,
        after(mixing, "_level_gain", lambda gain, *_: gain * (1 - 1e-6 * next(TURNS))),
    ),
    "unseeded remix": (
        "repeatable: epoch",
        {},
        remix(),
        after(remixer.Remixer, "_planner_for", lambda planner, *_: planner.with_seed(next(TURNS))),
    ),
    "shifting draws": (
        "cheap: audio",
        {},
        lambda story: story.change("person"),
        after(
            plan.SplitPlanner,
            "__init__",
            lambda _, planner, split, *more: setattr(planner, "seed", len(split.segments)),
        ),
    ),
    "forgotten negatives": (
        "cheap: embedded again",
        {},
        Story.build,
        after(KnownNegatives, "read", lambda known, *_: SimpleNamespace(find=lambda *_: None)),
    ),
}


@pytest.mark.parametrize(("message", "mix", "step", "fault"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught_without_the_audit(tmp_path, monkeypatch, message, mix, step, fault):
    story = Story(tmp_path, 0)
    story.keys |= {"mix": {"copies": 1, **mix}, "shards": {"remixable": True, "stems": False}}
    story.keys["splits"] |= {"mix": {}, "disjoint": ["speaker", "noise", "room"]}
    story.keys["sources"][0]["keep"] = None
    story.keys["groups"] = {"positives": 0, "negatives": 1, "enrolment_seconds": 1}
    story.keys["embeddings"]["speaker"] = {"encoder": "combinations.encoder:Loudness"}
    sound = SimpleNamespace(is_sound=True, as_json=lambda **_: {"sound": True, "shared": {}, "unproved": []})
    monkeypatch.setattr(dataset_writer, "audit_datasets", lambda *_: sound)
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError, match=f"^{message}"):
        story.build()
        step(story)
