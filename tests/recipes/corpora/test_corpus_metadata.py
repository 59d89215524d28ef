"""Seeded damage to the public corpora's own metadata gives a listing or a clear refusal, and nothing else."""

import math
import random

import pytest

from noisemill.common.errors import UserError

INSERTS = [
    b"\0",
    b"\n",
    b"\r",
    b"\t",
    b",",
    b'"',
    b" ",
    b"\xff",
    b"../",
    b"nan",
    b"1e999",
    b"\xe2\x80\xa8",
    b"x" * 200_000,
]
# By corpus: its role, its other files, and its metadata's name and content.
CORPORA = {
    "voicebank": (
        "pairs",
        [f"{kind}_testset_wav/p232_00{number}.wav" for kind in ("clean", "noisy") for number in (1, 2)],
        "log_testset.txt",
        "p232_001 bus 1.750000e+01\np232_002 cafe 2.5\n",
    ),
    "wham": (
        "noise",
        ["tr/a_0.5.wav", "tr/b_0.5.wav"],
        "metadata/noise_meta_tr.csv",
        "utterance_id,Noise Band,Location ID\na_0.5.wav,3,loc24\nb_0.5.wav,1,loc7\n",
    ),
    "common-voice": (
        "speech",
        ["en/clips/a.mp3", "en/clips/b.mp3"],
        "en/validated.tsv",
        'client_id\tpath\tsentence\n0e12\ta.mp3\t"Unclosed\n9f3a\tb.mp3\tNo.\n',
    ),
    "librispeech": (
        "speech",
        ["dev-clean/1/2/1-2-0000.flac", "dev-clean/1/2/1-2-0001.flac"],
        "dev-clean/1/2/1-2.trans.txt",
        "1-2-0000 IT'S ONE\n1-2-0001 THE END\n",
    ),
    "libritts": (
        "speech",
        ["dev-clean/1/2/1_2_0_0.wav", "dev-clean/1/2/1_2_0_1.wav"],
        "dev-clean/1/2/1_2.trans.tsv",
        "1_2_0_0\tMr. Q\tMister Q\n1_2_0_1\tEnd.\tEnd.\n",
    ),
}


@pytest.fixture
def read(listed, touch, tmp_path):
    def run(corpus, content):
        role, files, name, _ = CORPORA[corpus]
        touch(name, *files)
        (tmp_path / name).write_bytes(content)
        return listed(corpus, role)

    return run


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        at, length = rng.randrange(len(data) + 1), rng.randint(1, 12)
        pieces = [rng.choice(INSERTS), rng.randbytes(1), data[rng.randrange(len(data) + 1) :][: 3 * length], b""]
        data = data[:at] + rng.choice(pieces) + data[at + rng.choice([0, 1, length]) :]
    return data


@pytest.mark.parametrize("corpus", CORPORA)
def test_damaged_metadata(read, corpus, tmp_path):
    rng, outcomes = random.Random(corpus), set()
    for _ in range(80):
        try:
            listing = read(corpus, damaged(CORPORA[corpus][3].encode(), rng))
        except UserError:
            outcomes.add("refused")
            continue
        outcomes.add("listed")
        if corpus != "common-voice":  # Its table is its list of files.
            assert len(listing.files) + sum(skip.reason == "no_location" for skip in listing.skipped) == 2
        for file in listing.files:
            assert file.location.startswith(str(tmp_path)) and "/../" not in file.location and "\0" not in file.location
            assert file.group.partition(":")[2] and (not file.pair or math.isfinite(file.pair.snr_db or 0))
    assert outcomes == {"refused", "listed"}


@pytest.mark.parametrize("corpus", CORPORA)
def test_metadata_as_windows_saves_it(read, corpus):
    text = CORPORA[corpus][3]
    assert read(corpus, text.replace("\n", "\r\n").encode("utf-8-sig")) == read(corpus, text.encode())


@pytest.mark.parametrize(
    ("corpus", "line", "cause"),
    [
        ("voicebank", "p232_001 cafe 2.5", "line 3: p232_001 has two conditions"),
        ("wham", "a_0.5.wav,3,loc7", "line 4: a_0.5 has two locations"),
        ("common-voice", "9f3a\ta.mp3\tNo.", "en/clips/a.mp3 two speakers"),
        ("common-voice", "9f3a\t../../a.mp3\tNo.", "line 4: its path names no clip"),
    ],
)
def test_metadata_that_contradicts_itself_is_refused(read, corpus, line, cause):
    with pytest.raises(UserError, match=cause):
        read(corpus, f"{CORPORA[corpus][3]}{line}\n".encode())
