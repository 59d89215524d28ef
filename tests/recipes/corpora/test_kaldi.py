import random

import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.dataset.exporting import kaldi as exported
from noisemill.recipes.corpora.base import Part, Skip
from noisemill.recipes.corpora.overlaps import remove_overlaps

FILES = {
    "wav.scp": "call my call.wav\nidle b.wav\n",
    "segments": "u1 call 0.5 2.0\nu2 call 3 -1 1\n",
    "utt2spk": "u1 anna\nu2 bo\n",
    "text": "u1 hello  there\nu2\n",
}


@pytest.fixture
def read(listed, tmp_path):
    def run(changes, role="speech"):
        for name, text in (FILES | changes).items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return listed("kaldi", role, "my call.wav", "b.wav")

    return run


def test_a_data_folder(read):
    listing = read({})
    assert [(file.path, file.group, file.text, file.part) for file in listing.files] == [
        ("my call.wav", "x:anna", "hello there", Part.at(0.5, 1.5, None)),
        ("my call.wav", "x:bo", None, Part.at(3.0, None, 1)),
    ]
    assert listing.skipped == [Skip("idle", "not_selected")]
    untidy = {
        name: "\ufeff" + " \r\n".join(text.replace(" ", "\t", 1).split("\n")[::-1]) for name, text in FILES.items()
    }
    assert read(untidy) == listing


def test_noise_is_grouped_by_recording_and_overlapping_speech_is_left_out(read):
    assert {file.group for file in read({"utt2spk": "u1 u1\n"}, "noise").files} == {"x:call"}
    remove_overlaps([listing := read({"segments": "u1 call 0 2\nu2 call 1.5 4\n"})], lambda group: group)
    assert [(file.part.offset_s, file.part.duration_s) for file in listing.files] == [(0, 1.5), (2, 2)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wav.scp": "call a.ark:12\n"}, "call has no audio file"),
        ({"wav.scp": "call b.wav\ncall c.wav\n"}, "line 2: call is also in wav.scp, line 1"),
        ({"segments": "u1 other 0 1\n"}, "no recording other"),
        ({"segments": "u1 call 2 1\n"}, "times in order"),
        ({"segments": "u1 call 0,5 nan\n"}, "segments, line 1: expected"),
        ({"utt2spk": "u1 anna\n"}, "gives u2 no speaker"),
        ({"utt2spk": "u1 anna smith\n"}, "one speaker"),
        ({"text": "u3 hi\n"}, "text, line 1: segments has no u3"),
    ],
)
def test_mistakes_are_explained(read, changes, message):
    with pytest.raises(UserError, match=message):
        read(changes)


def test_a_command_is_refused_by_name_and_not_run(read, tmp_path):
    with pytest.raises(UserError, match="line 1: call is the command 'touch "):
        read({"wav.scp": f"call touch {tmp_path}/ran | \n"})
    assert not (tmp_path / "ran").exists()


def test_an_export_reads_back(listed, tmp_path):
    utterances = [exported.utterance("k0", "common-voice:é 1", 1, "Hi."), exported.utterance("k1", "a:b", 1, None)]
    for name, rows in exported.tables(utterances, tmp_path, "wav", has_clean=True).items():
        exported.write_table(tmp_path / name, rows)
    files = listed("kaldi", "pairs", "noisy/k0.wav", "noisy/k1.wav").files
    assert [(file.path, file.group, file.text, file.pair.clean) for file in files] == [
        ("noisy/k0.wav", "common-voice:é 1", "Hi.", f"{tmp_path}/clean/k0.wav"),
        ("noisy/k1.wav", "a:b", None, f"{tmp_path}/clean/k1.wav"),
    ]


def test_damage_gives_a_sound_listing_or_a_clear_error(read):
    rng, outcomes = random.Random(0), set()
    pieces = [b"", b" ", b"\n", b"\r", b"\0", b"\xff", b"|", b"-", b"1e999", b"9" * 30, b":", b".", b"~", b"=FF"]
    for _ in range(300):
        text = FILES[name := rng.choice(list(FILES))].encode()
        at = rng.randrange(len(text))
        try:
            listing = read({name: text[:at] + rng.choice(pieces) + text[at + rng.randrange(4) :]})
        except UserError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        assert all(file.part.offset_s >= 0 and (file.part.duration_s or 1) > 0 for file in listing.files)
    assert outcomes == {"read", "refused"}
