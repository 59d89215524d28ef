"""Alike voices, from the files to the audit."""

import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from rewriting import rewrite_records
from scipy.signal import lfilter

from noisemill.common.errors import UserError
from noisemill.manifests.duplicates.voiceprints import stretches_to_embed
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.inputs import recipe_fingerprint, stored_recipe_fingerprint
from noisemill.pipeline.building.preview import preview_build
from noisemill.pipeline.building.sources import voice_ties
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources, survey
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.records.description import RecordedRecipe
from noisemill.recipes.corpora.base import Workspace
from support import (
    HERE,
    RATE,
    hiss,
    made_up_recipe,
    map_here,
    read_samples,
    recipe_for,
    scratch_store,
    source,
    voice,
    write,
)

SOURCES = [source("first", "speech"), source("second", "speech"), source("noise")]
TWINS = {(f"first:p{person}", f"second:q{person}") for person in range(4)}


def speak(person, take):
    """Each person has a pitch and a timbre of their own, and no two takes share a waveform."""
    timbre, words = np.random.default_rng(person).normal(size=24), np.random.default_rng([person, take])
    audio = voice(4, person)[(start := words.integers(2 * RATE)) : start + 2 * RATE] + hiss(2, 10 * person + take) / 9
    audio = lfilter(timbre, 1, audio)
    return 0.5 * audio / np.abs(audio).max()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("voices")
    for take in range(2):
        for person in range(20):
            write(root / f"first/p{person}/{take}.wav", speak(person, take))
        for person in range(4):
            write(root / f"second/q{person}/{take}.wav", speak(person, take + 2))
    for number in range(3):
        write(root / f"noise/n{number}/a.wav", hiss(3, 900 + number))
    return root


def ties_of(root, folder, executor=HERE, **splits):
    recipe = recipe_for(folder, root, sources=SOURCES, splits={"find_copies": False, **splits})
    listings = list_sources(recipe, Workspace(0, RATE, folder / "rooms", map_here, False))
    scan = scan_sources(listings, recipe, map_here)
    return survey(scan, recipe, executor, scratch_store()).voices


def test_people_are_tied_across_sources_unless_the_recipe_says_not(root, tmp_path):
    ties = ties_of(root, tmp_path)
    assert {tie.groups for tie in ties.ties[:4]} == TWINS and (ties.method, ties.speakers) == ("spectrum", 24)
    assert ties_of(root, tmp_path, voices=None) is None
    assert ties_of(root, tmp_path, disjoint=["noise"]) is None


@pytest.mark.slow
def test_an_encoder_can_compare_them_instead(root, tmp_path, executor, tiny_campplus, monkeypatch):
    """Random weights recognise nobody, so it checks that each speaker's vectors are the network's for their files."""
    from noisemill.pipeline.encoders.campplus import CampPlus

    monkeypatch.setattr(voice_ties, "find_ties", compare := Mock(wraps=voice_ties.find_ties))
    shutil.copytree(tiny_campplus, tmp_path / "network")
    ties = ties_of(root, tmp_path, executor, voices={"encoder": "campplus", "model": "network", "screen": False})
    assert (ties.method, ties.speakers) == ("campplus", 24)
    voices, network = compare.call_args.args[0], CampPlus(str(tiny_campplus))
    for name, person, takes in (("first:p7", 7, (0, 1)), ("second:q2", 2, (2, 3))):
        [expected] = network([stretches_to_embed(speak(person, takes[0]), RATE)[0] / 2**15])
        expected /= np.linalg.norm(expected)
        distances = {other: np.linalg.norm(heard.vectors - expected, axis=1).min() for other, heard in voices.items()}
        assert distances.pop(name) < min(distances.values()) / 5


@pytest.mark.parametrize(
    ("speaker", "voices", "expected"),
    [
        ({"model": "mine"}, {}, ("campplus", "mine")),
        ({"encoder": "ecapa", "model": "mine"}, {"screen": False}, ("ecapa", "mine")),
        ({"encoder": "whisper-stats"}, {}, (None, "")),
        (None, {}, (None, "")),
        ({}, {"encoder": None}, (None, "")),
        ({"model": "mine"}, {"encoder": "campplus"}, ("campplus", "funasr/campplus")),
    ],
)
def test_the_default_is_a_speaker_encoder_that_recognises_people_and_is_recorded(speaker, voices, expected):
    recorded = made_up_recipe(embeddings={"speaker": speaker}, splits={"voices": voices}).model_dump(mode="json")
    for embeddings in (recorded["embeddings"], {"speaker": None}, {}):
        keys = made_up_recipe(**recorded | {"embeddings": embeddings}).splits.voices
        assert (keys.encoder, keys.model) == expected


@pytest.mark.slow
def test_without_the_weights_a_plan_is_provisional_and_a_build_stops(root, tmp_path, executor, monkeypatch):
    unreachable = Mock(side_effect=OSError("the hub is absent"))
    monkeypatch.setattr("noisemill.pipeline.encoders.checkpoints._download", unreachable)
    recipe = recipe_for(tmp_path, root, sources=SOURCES, embeddings={"semantic": None})
    preview = preview_build(recipe, tmp_path / "out", executor)
    assert "absent" in preview.provisional and preview.description.voices.method == "spectrum"
    with pytest.raises(UserError, match="absent"):
        build_dataset(recipe, tmp_path / "out", executor)


@pytest.mark.parametrize(("keys", "named"), [({"encoder": "whisper"}, "campplus"), ({"model": "x"}, "an encoder")])
def test_wrong_keys_are_explained(root, tmp_path, keys, named):
    with pytest.raises(UserError, match=named):
        ties_of(root, tmp_path, voices=keys)


@pytest.mark.slow
def test_a_build_keeps_them_together_and_reports_those_that_a_pin_parts(root, build):
    splits = {"find_copies": False, "pin": {"train": ["first:p0"], "test": ["second:q0"]}}
    dataset = build(root, sources=SOURCES, splits=splits)
    audit = audit_datasets([dataset], map_here)
    ties = {tuple(tie["speakers"]): tie for tie in audit.ties}
    parted = ties["first:p0", "second:q0"]
    assert audit.is_sound and parted["splits"] == ["train", "test"] and "pin" in parted["parted"]
    assert all(len(set(ties[pair]["splits"])) == 1 for pair in TWINS - {("first:p0", "second:q0")})
    assert "The splits part" in " ".join(audit.unproved)


@pytest.mark.slow
def test_the_audit_fails_a_tie_that_the_shards_do_not_keep(light_dataset, tmp_path):
    folder = shutil.copytree(light_dataset.folder, tmp_path / "copy")
    tested, trained = (read_samples(folder, split)[0]["json"] for split in ("test", "train"))

    def audit_with(*groups, parted=None):
        ties = [{"groups": groups, "score": 5, "parted": parted}]
        voices = {"method": "spectrum", "speakers": 8, "is_cautious": True, "ties": ties}
        rewrite_records(folder, lambda description: description.update(voices=voices))
        return audit_datasets([Dataset(folder)], map_here)

    apart = tested["speaker"], trained["speaker"]
    assert [problem.check for problem in audit_with(*apart).problems] == ["overlap"]
    excused = audit_with(*apart, parted="a pin")
    assert excused.is_sound and "too few to judge" in " ".join(excused.unproved)
    problems = audit_with(tested["speaker"], tested["negatives"][0]["speaker"]).problems
    assert problems and all("whose voice is tied to its own" in problem.message for problem in problems)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "voices", "is_same"), [(3, {}, True), (3, {"encoder": "campplus"}, False), (4, {}, False)]
)
def test_a_recipe_that_got_the_former_default_still_is_its_datasets(light_dataset, version, voices, is_same):
    recorded = made_up_recipe(splits={"voices": {"encoder": None}}).model_dump(mode="json")
    del recorded["splits"]["min_speakers"], recorded["splits"]["voices"]["screen"]
    changes = {"format_version": version, "recipe": RecordedRecipe.model_validate(recorded)}
    existing = Dataset(light_dataset.folder, light_dataset.description.model_copy(update=changes))
    asked = made_up_recipe(splits={"voices": voices})
    assert (stored_recipe_fingerprint(existing, asked) == recipe_fingerprint(asked)) == is_same
