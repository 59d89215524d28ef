"""VCTK, in release 0.92 and in the older layout."""

import os
import re
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from ....common.streams.tree import Tree
from ..base import Listing
from ..cells import Value, gender
from ..tree import AudioFile, one_line, read_text
from .catalogue import Archive, Catalogue, Subset
from .source import Located, PublicSource, add_file

VOICEBANK_TEST_SPEAKERS = frozenset({"vctk:p232", "vctk:p257"})
# One speaker is s5.
NAME = re.compile(r"(?P<utterance>(?P<speaker>[ps]\d+)_\d+)(?:_mic(?P<microphone>[12]))?")


def datashare_archive(name: str, uuid: str, size: int, checksum: str | None) -> Archive:
    url = f"https://datashare.ed.ac.uk/server/api/core/bitstreams/{uuid}/content"
    return Archive(url, size, checksum, file_name=name)


ARCHIVE = datashare_archive(
    "VCTK-Corpus-0.92.zip",
    "535f4286-e54c-4038-838c-a02285e32cb2",
    11_747_302_977,
    "sha256:f96258be9fdc2cbff6559541aae7ea4f59df3fcaf5cf963aae5ca647357e359c",
)


class VctkSource(PublicSource):
    """VCTK's read English, in release 0.92 or the older layout. Groups are speakers, such as `vctk:p225`. It gives
    transcripts, and the columns `gender`, `age` and `accent`.
    """

    catalogue = Catalogue(
        "VCTK",
        (
            "wav48_silence_trimmed/p225/p225_001_mic1.flac, or the older wav48/p225/p225_001.wav",
            "txt/p225/p225_001.txt",
        ),
        {"all": Subset("speech", r"(?:vctk_)?wav48_silence_trimmed|wav48|wav16", (ARCHIVE,), ("txt",))},
    )
    role: Literal["speech"]
    path: str = "vctk"
    licence: str | None = "CC BY 4.0 (before release 0.92: ODC-By 1.0)"
    microphone: Literal[1, 2] = Field(
        default=1, description="The microphone to read. An utterance that lacks it is taken from the other."
    )
    use_voicebank_test_speakers: bool = Field(
        default=False,
        description="Whether p232 and p257, who speak VoiceBank's test set, may be mixed. A `voicebank` source still "
        "keeps them out.",
    )

    def _reserved(self) -> set[str]:
        return set() if self.use_voicebank_test_speakers else set(VOICEBANK_TEST_SPEAKERS)

    def _list(self, subset: Located, listing: Listing) -> None:
        speakers = _speakers(os.path.join(os.path.dirname(subset.location), "speaker-info.txt"), subset.tree)
        list_vctk(subset, listing, self.microphone, subset.companions[0], speakers)


def _speakers(path: str, tree: Tree) -> dict[str, dict[str, Value]]:
    """From lines such as `p225  23  F  English  Southern England`. The older release leaves out the p."""
    text = read_text(path, tree) if tree.is_file(path) else ""
    lines = re.findall(r"(?m)^([ps]?)(\d+)\s+(\d+)\s+([FM])\s+(\w+)", text)
    return {
        (letter or "p") + number: {"age": int(age), "gender": gender(sex), "accent": accent}
        for letter, number, age, sex, accent in lines
    }


def read_transcript(folder: str | None, stem: str, tree: Tree) -> str | None:
    path = f"{folder}/{stem}.txt"
    return one_line(read_text(path, tree)) if folder and tree.is_file(path) else None


def list_vctk(
    subset: Located,
    listing: Listing,
    microphone: int = 1,
    texts: str | None = None,
    speakers: Mapping[str, Mapping[str, Value]] | None = None,
) -> None:
    """One file to an utterance: from `microphone`, or from the other where that one's is missing."""
    takes: dict[tuple[str, str], AudioFile] = {}
    for file in subset.audio(listing):
        if not (name := NAME.fullmatch(file.stem)):
            add_file(listing, file, None)
        elif (key := (name["speaker"], name["utterance"])) not in takes or name["microphone"] == str(microphone):
            takes[key] = file
    subset.tree.fetch_ahead(f"{texts}/{speaker}/{utterance}.txt" for speaker, utterance in takes if texts)
    for (speaker, utterance), file in takes.items():
        text = read_transcript(texts, f"{speaker}/{utterance}", subset.tree)
        add_file(listing, file, f"vctk:{speaker}", "en", text, **(speakers or {}).get(speaker, {}))
