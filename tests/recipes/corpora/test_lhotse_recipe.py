import socket
import subprocess
import sys
from pathlib import Path

import pytest

from noisemill.common.errors import UserError
from noisemill.recipes.corpora.base import Part, Skip
from noisemill.recipes.corpora.listed import lhotse_preparing
from noisemill.recipes.corpora.listed.lhotse_preparing import RefusalError, arguments_for, find_recipe, recordings_in
from support import file_bytes, hiss, write

# Each mocked recipe hides its error, as a careless one might.
MOCKS = """
import os, runpy, socket, subprocess, sys, urllib.request
from pathlib import Path
import soundfile

program, source, port = runpy.run_path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
program["guard"](Path.cwd())
Path("allowed").write_text((source / "a.txt").read_text())
for attempt in (
    lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/a", timeout=1),
    lambda: socket.socket().connect(("127.0.0.1", port)),
    lambda: subprocess.run(["touch", source / "ran"]),
    lambda: (source / "a.txt").write_text("changed"),
    lambda: (source / "a.txt").rename("taken"),
    lambda: (source / "unpacked").mkdir(),
    lambda: soundfile.write(source / "a.wav", [0.0], 16000),
):
    if not os.fork():
        try:
            attempt()
        finally:
            os._exit(0)
    os.wait()
"""


@pytest.mark.slow
def test_librispeech_meets_our_own_source_and_is_left_as_it_was(listed, tmp_path):
    for speaker in (19, 26):
        chapter = tmp_path / f"dev-clean/{speaker}/5"
        for take in range(2):
            write(chapter / f"{speaker}-5-000{take}.flac", hiss(0.2, take))
        (chapter / f"{speaker}-5.trans.txt").write_text(f"{speaker}-5-0000 HELLO {speaker}\n")
    before = file_bytes(tmp_path)
    listing = listed("lhotse-recipe", "speech", recipe="librispeech")
    ours = [file for file in listed("librispeech", "speech").files if file.text]
    assert [(file.path, file.group, file.text, file.part) for file in listing.files] == [
        (file.path, file.group, file.text, None) for file in ours
    ]
    assert [(file.group, file.language) for file in listing.files] == [(f"librivox:{n}", "en") for n in (19, 26)]
    assert Skip("dev-clean/19/5/19-5-0001.flac", "not_selected") in listing.skipped
    assert len(listing.files) + len(listing.skipped) == len(before)
    assert file_bytes(tmp_path) == before


@pytest.mark.slow
def test_ljspeech_takes_a_speaker(listed, tmp_path):
    write(tmp_path / "wavs/LJ001-0001.wav", hiss(0.2, 0))
    (tmp_path / "metadata.csv").write_text("LJ001-0001|Printing.|Printing.\n")
    (file,) = listed("lhotse-recipe", "speech", recipe="ljspeech", speaker="lj").files
    assert (file.path, file.group, file.text) == ("wavs/LJ001-0001.wav", "ljspeech:lj", "Printing.")


@pytest.mark.slow
def test_switchboard_is_read_with_its_transcripts_and_no_other_program(listed, tmp_path):
    write(tmp_path / "audio/sw02001.sph", hiss(2, 0).reshape(-1, 2), 8000, format="NIST", subtype="ULAW")
    for side in "AB":
        (tmp_path / f"audio/sw2001{side}-ms98-a-trans.text").write_text(f"sw2001{side}-1 0.5 1.5 side {side}\n")
    files = listed("lhotse-recipe", "speech", recipe="switchboard", options={"transcripts_dir": "audio"}).files
    assert [(file.text, file.part) for file in files] == [(f"side {'AB'[n]}", Part.at(0.5, 1.0, n)) for n in (0, 1)]


@pytest.mark.parametrize("recipe", ["switchboard", "callhome-english", "sbcsae", "gale_mandarin", "ksponspeech"])
def test_what_is_known_to_download_or_write_is_refused_before_it_starts(listed, monkeypatch, recipe):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("It started."))
    with pytest.raises(UserError, match=r"would (download|write)"):
        listed("lhotse-recipe", "speech", recipe=recipe)


def test_any_other_is_stopped_even_in_its_workers(tmp_path):
    (source := tmp_path / "source").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    (source / "a.txt").write_text("kept")
    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = [lhotse_preparing.__file__, source, str(server.getsockname()[1])]
        subprocess.run([sys.executable, "-B", "-c", MOCKS, *arguments], cwd=scratch, check=True)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    problems = (scratch / lhotse_preparing.PROBLEM).read_text().splitlines()
    assert [problem.split()[1].strip(",") for problem in problems] == ["download"] * 2 + ["run"] + ["write"] * 4
    assert [path.name for path in source.iterdir()] == ["a.txt"]
    assert (source / "a.txt").read_text() == (scratch / "allowed").read_text() == "kept"


def test_every_shape_of_result_is_read():
    from lhotse import RecordingSet, SupervisionSet
    from lhotse.testing.dummies import DummyManifest

    recordings, marks = (DummyManifest(kind, begin_id=0, end_id=2) for kind in (RecordingSet, SupervisionSet))
    flat = {"recordings": recordings, "supervisions": marks}
    for shape in (flat, {"dev": flat}, {"en": {"dev": flat}, "cuts": None}, (recordings, marks), flat | {"uem": marks}):
        found = [
            (entry["recording"]["id"], [one["id"] for one in entry["supervisions"]]) for entry in recordings_in(shape)
        ]
        assert found == [(mark.recording_id, [mark.id]) for mark in marks]
    assert [entry["supervisions"] for entry in recordings_in({"noise": {"recordings": recordings}})] == [[], []]


def test_options_are_checked_and_their_paths_start_from_the_corpus(tmp_path):
    def arguments(name, **options):
        return arguments_for(name, find_recipe(name), tmp_path, options)

    (tmp_path / "text").mkdir()
    assert arguments("switchboard", transcripts_dir="text", omit_silence=False) == {
        "audio_dir": tmp_path,
        "transcripts_dir": tmp_path / "text",
        "omit_silence": False,
        "absolute_paths": True,
        "output_dir": Path.cwd() / "manifests",
    }
    for name, options, message in (
        ("librispeach", {}, "Did you mean librispeech"),
        ("ami", {"mike": "ihm"}, "no option mike.*mic"),
        ("ami", {"output_dir": "."}, "no option output_dir"),
        ("heroico", {}, "needs transcript_dir"),
        ("switchboard", {"transcripts_dir": "absent"}, "options.transcripts_dir"),
    ):
        with pytest.raises(RefusalError, match=message):
            arguments(name, **options)
