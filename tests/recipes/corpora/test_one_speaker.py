import json

import pytest
from pydantic import ValidationError

from noisemill.common.errors import UserError


def recording(name):
    return {"id": name, "duration": 2, "sources": [{"type": "file", "channels": [0], "source": f"{name}.wav"}]}


LISTS = {
    "folder": ("", {}),
    "table": ("a.csv", {"a.csv": "path\nLJ-1.wav\nLJ-2.wav\n"}),
    "kaldi": ("", {"wav.scp": "a LJ-1.wav\nb LJ-2.wav\n", "utt2spk": "a a\nb b\n"}),
    "lhotse": ("a.jsonl", {"a.jsonl": "\n".join(json.dumps(recording(name)) for name in ("LJ-1", "LJ-2"))}),
}


@pytest.mark.parametrize("corpus", LISTS)
def test_a_corpus_that_names_no_speaker_can_be_given_one(listed, tmp_path, corpus):
    path, files = LISTS[corpus]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="s `speaker`"):
        listed(corpus, "speech", "LJ-1.wav", "LJ-2.wav", path=path)
    for speaker, group in (("lj", "x:lj"), ("librivox:7", "librivox:7")):
        listing = listed(corpus, "speech", path=path, speaker=speaker)
        assert [(file.path, file.group) for file in listing.files] == [("LJ-1.wav", group), ("LJ-2.wav", group)]


def test_it_never_replaces_what_tells_speakers_apart(listed, tmp_path):
    (tmp_path / "a.csv").write_text("path,speaker\na.wav,anna\n")
    with pytest.raises(UserError, match="line 2: it names the speaker anna"):
        listed("table", "speech", "a.wav", path="a.csv", speaker="lj")
    with pytest.raises(ValidationError, match="Keep one"):
        listed("folder", "speech", speaker="lj", group_pattern="(.)")
    with pytest.raises(ValidationError, match="not noise"):
        listed("folder", "noise", speaker="lj")
