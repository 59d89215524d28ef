"""LibriSpeech and LibriTTS. Both number their speakers as LibriVox does, so they share a namespace."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Literal

from ....common.streams.tree import Tree
from ..base import Listing
from ..cells import gender
from ..tree import one_line, read_text
from .catalogue import GB, MB, Archive, Catalogue, Subset
from .source import Located, PublicSource, add_file

LIBRISPEECH = {
    "dev-clean": (337_926_286, "md5:42e2234ba48799c1f50f24a7926300a1"),
    "dev-other": (314 * MB, "md5:c8d0bcc9cca99d4f8b62fcc847357931"),
    "test-clean": (346_663_984, "md5:32fa31d27d2e1cad72775fee3f4849a9"),
    "test-other": (328 * MB, "md5:fb5a50374b501bb3bac4815ee91d3135"),
    "train-clean-100": (6_387_309_499, "md5:2a93770f6d5c6c964bc36631d331a522"),
    "train-clean-360": (23_049_477_885, "md5:c0e676e450a7ff2f54aeade5171606fa"),
    "train-other-500": (30 * GB, "md5:d1a0fd59409feb2c614ce4d30c387708"),
}
LIBRITTS = {
    "dev-clean": (1_291_469_655, "sha256:da0864e1bd26debed35da8a869dd5c04dfc27682921936de7cff9c8a254dbe1a"),
    "dev-other": (924_804_676, "sha256:d413eda26f3a152ac7c9cf3658ef85504dfb1b625296e5fa83727f5186cca79c"),
    "test-clean": (1_230_670_113, "sha256:234ea5b25859102a87024a4b9b86641f5b5aaaf1197335c95090cde04fe9a4f5"),
    "test-other": (964_502_297, "sha256:33a5342094f3bba7ccc2e0500b9e72d558f72eb99328ac8debe1d9080402f10d"),
    "train-clean-100": (7_723_686_890, "sha256:c5608bf1ef74bb621935382b8399c5cdd51cd3ee47cec51f00f885a64c6c7f6b"),
    "train-clean-360": (27_504_073_644, "sha256:ce7cff44dcac46009d18379f37ef36551123a1dc4e5c8e4eb73ae57260de4886"),
    "train-other-500": (44_565_031_479, "sha256:e35f7e34deeb2e2bdfe4403d88c8fdd5fbf64865cae41f027a185a6965f0a5df"),
}


def _subsets(resource: int, archives: Mapping[str, tuple[int, str]]) -> dict[str, Subset]:
    return {
        name: Subset("speech", name, (Archive(f"https://www.openslr.org/resources/{resource}/{name}.tar.gz", *facts),))
        for name, facts in archives.items()
    }


class LibrispeechSource(PublicSource):
    """Read English at 16 kHz. Groups are readers, such as `librivox:1272`, and are shared with LibriTTS. It gives
    transcripts, and the columns `subset` and `gender`.
    """

    catalogue = Catalogue(
        "LibriSpeech",
        (
            "LibriSpeech/dev-clean/1272/128104/1272-128104-0000.flac",
            "LibriSpeech/dev-clean/1272/128104/1272-128104.trans.txt",
        ),
        _subsets(12, LIBRISPEECH),
    )
    role: Literal["speech"]
    path: str = "librispeech"
    licence: str | None = "CC BY 4.0"

    def _list(self, subset: Located, listing: Listing) -> None:
        _list_chapters(subset, listing, r"((\d+)-\d+)-\d+", ".trans.txt", lambda line: line.split(" ", 1))


class LibrittsSource(PublicSource):
    """Read English at 24 kHz. Groups are readers, such as `librivox:1272`, and are shared with LibriSpeech. It gives
    normalised transcripts, and the columns `subset` and `gender`.
    """

    catalogue = Catalogue(
        "LibriTTS",
        (
            "LibriTTS/dev-clean/1272/128104/1272_128104_000001_000000.wav",
            "LibriTTS/dev-clean/1272/128104/1272_128104.trans.tsv",
        ),
        _subsets(60, LIBRITTS),
    )
    role: Literal["speech"]
    path: str = "libritts"
    licence: str | None = "CC BY 4.0"

    def _list(self, subset: Located, listing: Listing) -> None:
        _list_chapters(subset, listing, r"((\d+)_\d+)_\d+_\d+", ".trans.tsv", lambda line: line.split("\t"))


def _list_chapters(
    subset: Located, listing: Listing, pattern: str, suffix: str, split: Callable[[str], list[str]]
) -> None:
    """`pattern` captures a name's chapter and, within that, its speaker. A chapter has one file of transcripts."""
    tree, files = subset.tree, [(file, re.fullmatch(pattern, file.stem)) for file in subset.audio(listing)]
    current, texts, genders = "", {}, _genders(os.path.dirname(subset.location), tree)
    tree.fetch_ahead({f"{file.location.rpartition('/')[0]}/{name[1]}{suffix}" for file, name in files if name})
    for file, name in files:
        if not name:
            add_file(listing, file, None)
            continue
        if (transcripts := os.path.join(os.path.dirname(file.location), name[1] + suffix)) != current:
            current = transcripts
            lines = read_text(current, tree).split("\n") if tree.is_file(current) else []
            # LibriTTS gives the original text and then the normalised one.
            texts = {fields[0]: one_line(fields[-1]) for fields in map(split, lines) if len(fields) > 1}
        add_file(
            listing,
            file,
            f"librivox:{name[2]}",
            "en",
            texts.get(file.stem),
            subset=subset.name,
            gender=genders.get(name[2]),
        )


def _genders(folder: str, tree: Tree) -> dict[str, str | None]:
    """By speaker, from lines such as `14 | F | train-clean-360 | 25.03 | A Name`."""
    paths = (os.path.join(folder, name) for name in ("SPEAKERS.TXT", "SPEAKERS.txt"))
    text = "\n".join(read_text(path, tree) for path in paths if tree.is_file(path))
    return {speaker: gender(letter) for speaker, letter in re.findall(r"(?m)^(\d+) *\| *([FM]) *\|", text)}
