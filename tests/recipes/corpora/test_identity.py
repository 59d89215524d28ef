"""What holds for every kind of source: one spelling of a name, one split for a recording, one owner of a stretch."""

import json
from collections import defaultdict

import numpy as np
import pytest

from noisemill.common.errors import UserError
from noisemill.manifests.duplicates.matching import RecordingEntry
from noisemill.manifests.scan_cache import ScanEntry
from noisemill.manifests.splits.lineage import Lineage
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources, survey
from noisemill.recipes.corpora.base import Listing, Part, SourceFile, Workspace
from noisemill.recipes.corpora.overlaps import remove_overlaps
from noisemill.recipes.loading import load_recipe
from support import (
    HERE,
    NO_ENCODERS,
    RATE,
    hiss,
    made_up_clips,
    made_up_recipe,
    map_here,
    scratch_store,
    source,
    split_up,
    voice,
    write,
)

KINDS = ["folder", "table", "lhotse"]


def recording(path, name=None):
    return {"id": name or path, "duration": 20, "sources": [{"type": "file", "channels": [0], "source": path}]}


def write_lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path.name


@pytest.fixture
def speech(tmp_path, touch):
    """A source of any kind, from rows of a path, a speaker, an offset and a duration."""

    def run(kind, rows, name="talk", **keys):
        touch(*(f"{name}/{row[0]}" for row in rows))
        if kind == "folder":
            return source(name, "speech", **keys)
        entries = [
            {"path": path, "speaker": speaker, "offset_s": start, "duration_s": duration, "text": "Hi"}
            if kind == "table"
            else {
                **{"type": "MonoCut", "id": str(n), "start": start, "duration": duration, "recording": recording(path)},
                "supervisions": [
                    {"id": n, "recording_id": path, "start": 0, "duration": duration, "speaker": speaker, "text": "Hi"}
                ],
            }
            for n, (path, speaker, start, duration) in enumerate(rows)
        ]
        path = write_lines(tmp_path / f"{name}.jsonl", entries)
        return source(name, "speech", **{"corpus": kind, "path": path, "audio_root": name, **keys})

    return run


@pytest.fixture
def noise(tmp_path):
    """A source of any kind that states no groups."""

    def run(kind, stems, **keys):
        for seed, stem in enumerate(stems):
            write(tmp_path / f"din/{stem}.wav", hiss(0.5, seed))
        if kind == "folder":
            return source("din", "noise", **keys)
        rows = [{"path": f"{stem}.wav"} if kind == "table" else recording(f"{stem}.wav", stem) for stem in stems]
        path = write_lines(tmp_path / "din.jsonl", rows)
        return source("din", "noise", corpus=kind, path=path, audio_root="din", **keys)

    return run


@pytest.fixture
def listings(tmp_path, touch):
    def run(*sources, **keys):
        touch("noise/a.wav", "speech/s/a.wav")
        roles = {keys["role"] for keys in sources}
        others = [source(role) for role in ("speech", "noise") if role not in roles]
        recipe = load_recipe(
            {"root": tmp_path, "sources": [*sources, *others], "embeddings": NO_ENCODERS, "quality": None, **keys}
        )
        return recipe, list_sources(recipe, Workspace(0, RATE, tmp_path, map_here))

    return run


def by_speaker(*names):
    return [(f"{name}/{n}.wav", name, 0, 5) for n, name in enumerate(names)]


def talk(result):
    return next(listing for source, listing in result[1] if source.name == "talk")


def stretches(listing):
    return [(file.group, file.part.offset_s, file.part.duration_s, file.text) for file in listing.files]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "names",
    [("Anna", "anna"), ("an na", "anna"), ("7", "007"), ("p1", "p001"), ("\uff21", "A"), ("anna\u200b", "anna")],
)
def test_two_spellings_of_a_name_are_refused(speech, listings, kind, names):
    with pytest.raises(UserError, match="spell them alike"):
        listings(speech(kind, by_speaker(*names)))


@pytest.mark.parametrize("kind", KINDS)
def test_names_that_really_differ_are_kept_and_accents_have_one_form(speech, listings, kind):
    names = "1", "10", "100", "r0.05", "r0.5", "z\u00e9", "ze\u0301"
    assert len({file.group for file in talk(listings(speech(kind, by_speaker(*names)))).files}) == 6


def test_spellings_are_compared_across_sources_and_with_test_sets(speech, listings, touch):
    first, second = (speech("table", by_speaker(who), name, namespace="lab") for name, who in ("aA", "ba"))
    with pytest.raises(UserError, match=r"'lab:a' .* is spelled 'lab:A'"):
        listings(first, second)
    touch("vctk/wav48/p225/p225_001.wav")
    with pytest.raises(UserError, match="spelled 'vctk:p232' in the test sets"):
        listings(source("vctk", "speech", corpus="vctk"), speech("table", by_speaker("vctk:P232"), "z"))
    with pytest.raises(UserError, match="'talk:anna '"):
        listings(speech("folder", by_speaker("anna", "anna ")))


def test_speakers_that_have_lost_their_zeros_stay_where_the_reused_dataset_has_them():
    names = ["test", "valid", "train"] * 4
    known = [RecordingEntry("speaker", f"speaker:{number:03d}", (name,)) for number, name in enumerate(names)]
    clips, recipe = made_up_clips(12, 6, 6), made_up_recipe()
    lineage = Lineage(known, [], None, clips, defaultdict(lambda: ScanEntry("", "", b"")), recipe)
    splits = split_up(clips, recipe, (), (), lineage.earlier_splits(()))
    found = {group: split.name for split in splits for group in split.groups["speaker"]}
    assert found == {f"speaker:{number}": name for number, name in enumerate(names)}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["anna\r", "an\nna", "\x1b[2J"])
def test_a_control_character_in_a_name_is_refused_at_the_start(speech, listings, kind, name):
    with pytest.raises(UserError, match="control character"):
        listings(speech(kind, by_speaker(name)))


@pytest.mark.parametrize("kind", KINDS)
def test_numbered_pieces_share_a_split(noise, listings, tmp_path, kind):
    for number in range(3):
        write(tmp_path / f"talk/{number}/a.wav", voice(1.1, number))
    pieces = ["city", "city-0", "city_001", "city (2)", "city.part3", "city004"]
    sources = source("talk", "speech"), noise(kind, [*pieces, *(f"n{number}" for number in range(6))])
    for seed in range(3):
        recipe, listed = listings(*sources, seed=seed, splits={"find_copies": False})
        splits = survey(scan_sources(listed, recipe, map_here), recipe, HERE, scratch_store()).splitting.splits
        assert sorted(len(unit) for split in splits for unit in split.noises) == [1] * 6 + [6]


def test_a_broken_link_is_a_loss_and_companions_are_only_counted(noise, listings, touch, tmp_path):
    for number in range(3):
        write(tmp_path / f"talk/{number}/a.wav", voice(1.1, number))
    touch(*(f"talk/0/{number}.json" for number in range(1001)))
    (tmp_path / "talk/anna").symlink_to(tmp_path / "not-mounted")
    din = noise("folder", ["n0", "n1", "n2"])
    recipe, listed = listings(source("talk", "speech"), din)
    with pytest.raises(UserError, match=r"(?s)loses 1 of 4 files.*broken_link, such as anna"):
        scan_sources(listed, recipe, map_here)
    recipe, listed = listings(source("talk", "speech", max_skipped_share=0.25), din, splits={"find_copies": False})
    skipped = (
        survey(scan_sources(listed, recipe, map_here), recipe, HERE, scratch_store())
        .contents()
        .model_dump(mode="json")["skipped"]
    )
    assert skipped["broken_link"] == {"count": 1, "files": ["talk/anna"]}
    assert (skipped["not_audio"]["count"], len(skipped["not_audio"]["files"])) == (1001, 1000)


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_that_is_mostly_one_numbered_series_must_say_what_it_is(noise, listings, kind):
    stems = [f"city-{number}" for number in range(4)]
    with pytest.raises(UserError, match="names like city-0 and city-1") as error:
        listings(noise(kind, stems))
    together, apart = str(error.value).split("'")[1::2]
    for pattern, count in ((together, 1), (apart, 4)):
        listing = listings(noise(kind, stems, group_pattern=pattern))[1][0][1]
        assert (len({file.group for file in listing.files}), listing.pieces) == (count, [])


@pytest.mark.parametrize("kind", ["table", "lhotse"])
def test_what_two_speakers_share_is_in_neither_target(speech, listings, kind):
    times = [("a", 0, 6), ("b", 5.2, 6), ("a", 11.2, 2), ("a", 15, 1), ("b", 15, 1)]
    meeting = speech(kind, [("m.wav", *row) for row in times])
    listing = talk(listings(meeting))
    assert sorted(stretches(listing)) == [("talk:a", 0, 5.2, None), ("talk:a", 11.2, 2, "Hi"), ("talk:b", 6, 5.2, None)]
    assert sorted((skip.path.partition("@")[0], skip.reason) for skip in listing.skipped) == [
        ("m.wav#15.0+1.0", "overlap"),
        ("m.wav#5.2+0.8", "overlap"),
    ]


def test_overlaps_are_found_across_sources_but_not_within_one_speaker(speech, listings):
    first, second = (
        speech("table", [("m.wav", "a", 0, 6)]),
        speech("lhotse", [("m.wav", "b", 2, 1)], "more", audio_root="talk"),
    )
    assert stretches(talk(listings(first, second))) == [("talk:a", 0, 2, None), ("talk:a", 3, 3, None)]
    assert stretches(talk(listings(first, second, splits={"same": [["talk:a", "more:b"]]}))) == [("talk:a", 0, 6, "Hi")]


@pytest.mark.parametrize("seed", range(20))
def test_each_keeps_just_the_moments_that_no_other_has(seed):
    rng = np.random.default_rng(seed)
    parts = [Part.at(rng.integers(50) / 10, rng.integers(1, 20) / 10, [None, 0, 1][rng.integers(3)]) for _ in range(8)]
    files = [SourceFile("m", "m", "abc"[rng.integers(3)], part=part) for part in parts]

    def moments(files):
        return {
            (file.group, file.part.channel, round(10 * file.part.offset_s) + tenth)
            for file in files
            for tenth in range(round(10 * file.part.duration_s))
        }

    remove_overlaps([listing := Listing(files)], str)
    assert moments(listing.files) == {
        (group, channel, time)
        for group, channel, time in moments(files)
        if not any(g != group and t == time and {c, channel} != {0, 1} for g, c, t in moments(files))
    }
