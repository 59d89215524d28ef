"""The tables of a Kaldi data folder, by the rules that Kaldi's validate_data_dir.sh checks."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from ....common.files import Location, write_atomically

# Symbols that Kaldi keeps for itself. It finds them next to punctuation too.
RESERVED_WORDS = re.compile(r"</?s>|#0(?![A-Za-z0-9])")
UNPRINTABLE = frozenset({"Cc", "Cs", "Cn"})
# Every utterance needs a line, and an empty one would claim that nothing is said.
NO_TRANSCRIPT = "<unk>"


class Utterance(NamedTuple):
    id: str
    speaker: str
    key: str
    duration_s: float
    text: str
    sample_rate: int = 0


def utterance(key: str, speaker: str, duration_s: float, text: str | None) -> Utterance:
    """Utterances must sort as their speakers do, so the `-` after the speaker sorts before all that one can hold."""
    speaker_id = re.sub(rb"[^A-Za-z0-9_.:]", lambda byte: b"=%02X" % ord(byte[0]), speaker.encode()).decode()
    printable = "".join(
        character
        for character in text or ""
        if character.isspace() or unicodedata.category(character) not in UNPRINTABLE
    )
    words = RESERVED_WORDS.sub(" ", printable).split()
    return Utterance(f"{speaker_id}-{key}", speaker_id, key, duration_s, " ".join(words) or NO_TRANSCRIPT)


def tables(
    utterances: Iterable[Utterance], folder: str, extension: str, has_clean: bool
) -> dict[str, Iterator[tuple[str, str]]]:
    """The rows of each file. `folder` holds `noisy/` and `clean/`."""
    ordered = sorted(utterances)

    def audio(side: str) -> Iterator[tuple[str, str]]:
        for entry in ordered:
            path = f"{folder}/{side}/{entry.key}.{extension}"
            yield entry.id, path if extension == "wav" else f"flac -c -d -s {shlex.quote(path)} |"

    by_speaker = groupby(ordered, lambda entry: entry.speaker)
    return {
        "wav.scp": audio("noisy"),
        **({"spk1.scp": audio("clean")} if has_clean else {}),
        "utt2spk": ((entry.id, entry.speaker) for entry in ordered),
        "spk2utt": ((speaker, " ".join(entry.id for entry in spoken)) for speaker, spoken in by_speaker),
        "utt2dur": ((entry.id, str(entry.duration_s)) for entry in ordered),
        "text": ((entry.id, entry.text) for entry in ordered),
    }


def write_table(path: Location, rows: Iterable[tuple[str, str]]) -> None:
    with write_atomically(path) as file:
        file.writelines(f"{key} {value}\n".encode() for key, value in rows)
