"""Input that is far too large is refused quickly, and no damaged input gets past a parser as a traceback."""

import json
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from noisemill.common.errors import UserError
from noisemill.recipes.corpora.base import Workspace
from noisemill.recipes.corpora.identity import check_names
from noisemill.recipes.corpora.overlaps import remove_overlaps
from noisemill.recipes.loading import load_recipe
from support import RATE, map_here, source

CAPPED = """
import json, resource, sys
from pathlib import Path
from noisemill.recipes.corpora.folder import audio_files
from noisemill.recipes.corpora.tree import find_landmarks
from noisemill.recipes.documents import load_document
from noisemill.common.errors import UserError
from noisemill.recipes.loading import load_recipe

memory = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for call in json.load(sys.stdin):
    try:
        print(json.dumps(repr(eval(call))))
    except UserError as error:
        print(json.dumps(str(error)))
"""
BOMB = "[&a0 [x, x], " + ", ".join(f"&a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 20)) + "]"
MERGES = "[&a0 {k: 1}, " + ", ".join(f"&a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}" for n in range(1, 60)) + "]"
RECIPE = """\
seed: 3
sources:
  - &talk {name: talk, role: speech, corpus: table, path: "t.csv", columns: {offset_s: start}, hours: {train: 2}}
  - {name: din, role: noise, corpus: folder, path: noise, group_pattern: '^(.+)_'}
  - name: sim  # Rooms.
    role: rir
    corpus: shoebox
    rt60_s: [0.2, 1.0]
splits: {fractions: {train: 0.9, test: 0.1}, pin: {test: ["talk:a"]}, mix: {test: {snr_db: {choices: [0, 5]}}}}
"""
RECORDING = {"id": "r", "duration": 9.5, "sources": [{"type": "file", "channels": [0], "source": "s/a.wav"}]}
SUPERVISION = {"id": "u", "recording_id": "r", "start": 0.5, "duration": 2, "speaker": "a", "text": "Hi"}
CUT = {"type": "MonoCut", "id": "c", "start": 1, "duration": 4, "recording": RECORDING, "supervisions": [SUPERVISION]}
ROW = {"path": "s/a.wav", "speaker": "a", "text": "Hi", "offset_s": 0.5, "end_s": 2, "channel": 0}
SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\xff\t\r\n \"',;|:-.=[]{}&*!%#?~\\0"),
    *b"null true 1e999 1e308 -1 NaN .inf [] {} *talk <<: !!set !!binary !!bool".split(),
    *b"2024-13-45 \\ud800 \\u0000 ~nobody".split(),
    *(b"9" * 5000, b"[" * 2000, b"x" * 300, "\u00b2\u0663\ufeff".encode()),
]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory needs /proc.")
def test_excess_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    documents = {
        "bomb": (f"seed: {BOMB}", "what each alias stands for"),
        "merges": (f"seed: {MERGES}", "which is the limit"),
        "echo": (f"seed: [&a {'x' * 50_000}{', *a' * 20_000}]", "what each alias stands for"),
        "own": ("seed: &a [*a]", "more than 32 deep"),
        "brackets": ("seed: " + "[" * 3000 + "]" * 3000, "more than 32 deep"),
        "digits": ("seed: 0x" + "f" * 50_000, "more than 100 digits"),
        "rooms": (RECIPE.replace("rt60_s: [0.2, 1.0]", "rooms: 1000000000"), "less than or equal to 100000"),
        "hours": (RECIPE.replace("train: 2", "train: 1e308"), "less than or equal to 1000000"),
        "huge": ("", "more than 4,000,000 bytes"),
    }
    for name, (text, _) in documents.items():
        (tmp_path / name).write_text(text)
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**31)
    for number in range(2000):
        (tmp_path / f"{number}.yaml").write_text(f"extends: {number + 1}.yaml")
    for number in range(12):
        (tmp_path / f"web/{number}").mkdir(parents=True)
        for other in range(12):
            (tmp_path / f"web/{number}/to-{other}").symlink_to(f"../{other}")
    (tmp_path / ("deep" + "/d" * 120)).mkdir(parents=True)
    calls = {f"load_recipe({name!r})": cause for name, (_, cause) in documents.items()} | {
        f"load_recipe('folders', ['seed={BOMB}'])": "what each alias stands for",
        "load_recipe('folders', ['seed=' + '[' * 3000])": "more than 32 deep",
        "load_recipe('folders', ['a.' * 3000 + 'a=1'])": "more than 32 parts",
        "load_document(Path('0.yaml'), dict, shipped=Path())": "more than 16 files",
        "audio_files(Path('web'))": "by more than 32 paths",
        "audio_files(Path('deep'))": "more than 100 deep",
        "find_landmarks('web', ['absent'])": "{'absent': []}",
    }
    result = subprocess.run(
        [sys.executable, "-c", CAPPED], input=json.dumps(list(calls)), capture_output=True, text=True, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    for cause, line in zip(calls.values(), result.stdout.splitlines(), strict=True):
        assert cause in json.loads(line) and len(line) < 2000


def damaged(text, count):
    """Half of the changes replace a whole word or number, which keeps more of them well-formed."""
    rng = random.Random(text)
    for _ in range(count):
        data = text.encode()
        for _ in range(rng.choice([1, 1, 2, 3])):
            start = end = rng.randrange(len(data) + 1)
            if rng.random() < 0.5:
                end += rng.choice([0, 1, 8])
            else:
                while data[start - 1 : start].isalnum():
                    start -= 1
                while data[end : end + 1].isalnum():
                    end += 1
            data = data[:start] + rng.choice(SPLINTERS) + data[end:]
        yield data


def test_a_damaged_recipe_or_override_is_a_user_error(tmp_path):
    for data in damaged(RECIPE, 40):
        (tmp_path / "recipe.yaml").write_bytes(data)
        with suppress(UserError):
            load_recipe(tmp_path / "recipe.yaml")
    document = {"sources": [source("speech"), source("noise")]}
    for override in ('sources.0.path="a/b"', "mix.snr_db={choices: [0, 5]}"):
        assert load_recipe(document, [override]) != load_recipe(document)
        for data in damaged(override, 15):
            with suppress(UserError):
                load_recipe(document, [data.decode(errors="surrogateescape")])


@pytest.mark.parametrize(
    ("corpus", "name", "text"),
    [
        ("table", "t.csv", 'path,speaker,text,offset_s,end_s\ns/a.wav,007,"Well, no",0.5,2\ns/a.wav,b,,1,3\n'),
        ("table", "t.tsv", "path\tspeaker\tchannel\tduration_s\ns/a.wav\ta\t0\t1,5\n"),
        ("table", "t.jsonl", json.dumps(ROW)),
        ("lhotse", "cuts.jsonl", json.dumps(CUT)),
        ("lhotse", "cuts.json", json.dumps([CUT])),
        ("folder", "s/a.txt", "Hello there, Zo\u00eb.\n"),
    ],
    ids=["csv", "tsv", "jsonl", "cuts", "cuts-json", "transcript"],
)
def test_a_damaged_listing_or_transcript_is_a_user_error(touch, tmp_path, corpus, name, text):
    touch("s/a.wav")
    sources = [source("x", "speech", corpus=corpus, path="." if corpus == "folder" else name), source("noise")]
    talk, accepted = load_recipe({"root": tmp_path, "sources": sources}).sources[0], 0
    for data in damaged(text, 400):
        (tmp_path / name).write_bytes(data)
        with suppress(UserError):
            check_names([(talk, listing := talk.listing(Workspace(0, RATE, tmp_path, map_here)))])
            remove_overlaps([listing], str)
            for file in listing.files:
                f"{file.path}{file.group}{file.text}{file.language}".encode()
                assert file.part is None or 0 <= round(file.part.offset_s * RATE) < 2**63
            accepted += 1
    assert 0 < accepted < 400
