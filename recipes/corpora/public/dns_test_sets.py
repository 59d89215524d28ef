"""Reads the names in the DNS Challenges' test sets, and finds each synthetic clip's reference."""

import re

from ....common.errors import UserError
from ..base import Listing, Pair, Skip, SourceFile
from ..tree import AudioFile
from .source import Located, group_in, groups_in

# The number alone is not unique in the ICASSP 2021 set.
PAIRING = re.compile(r"(?:synthetic_(emotion|singing)_)?.*fileid_(\d+)")
SYNTHETIC = re.compile(r"(?P<sources>.*)_snr(?P<snr_db>-?\d+(?:\.\d+)?)_tl")
NOISES = {
    # One clip holds two noises, and a few repeat the sound's title before the chunk's number.
    re.compile(r"^clnsp\d+_([\w-]{11})-[a-z_]+_\d+_\d+$"): "youtube:{}",
    re.compile(r"[a-z]_(\d{4,6})(?:_\d+|__.*|_[a-z]+_\d+)?$"): "freesound:{}",
}
YOUTUBE = re.compile(r"_([\w-]{11})$")
SPEAKERS = {
    re.compile(r"_spkID_([ps]\d+)_"): "vctk:{}",
    re.compile(r"_(A[0-9A-Z]{11,14})(?:[_.]|$)"): "dns-worker:{}",
    # Twenty people from Graz. The number is the clip's, not the speaker's.
    re.compile(r"^(clnsp)\d+_"): "ptdb-tug:unknown",
}
LANGUAGES = {
    "english": "en",
    "mandarin": "zh",
    "chinese": "zh",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
}


def list_test_set(subset: Located, listing: Listing, test_set: str, language: str | None = None) -> None:
    """Clips in a `noisy` folder pair with those in the `clean` one beside it. Others have no reference.

    Where a subset has both kinds, its real recordings are a test set of their own.
    """
    references: dict[tuple[str, ...], AudioFile] = {}
    clips = []
    for file in subset.audio(listing):
        if "/clean/" in file.path:
            if (key := _pairing_key(file, "/clean/")) and references.setdefault(key, file) is not file:
                raise UserError(f"{references[key].location} and {file.location} are one clip's reference. Keep one.")
        elif "/adaptation_data/" not in file.path:
            clips.append(file)
    for file in clips:
        synthetic = SYNTHETIC.match(file.stem)
        reference = references.get(_pairing_key(file, "/noisy/")) if synthetic else None
        if synthetic and "/noisy/" in file.path and reference is None:
            listing.skipped.append(Skip(file.path, "no_reference"))
            listing.reserved |= {_speaker(file.stem), *noises_of(file.stem)}
            continue
        snr_db = float(synthetic["snr_db"]) if synthetic else None
        name = f"{test_set}-real" if "/real_recordings/" in file.path else test_set
        pair = Pair(reference.location if reference else None, name, noises_of(file.stem), snr_db)
        spoken = next((LANGUAGES[word] for word in file.stem.lower().split("_") if word in LANGUAGES), language)
        listing.files.append(SourceFile(file.location, file.path, _speaker(file.stem), spoken, pair=pair))


def noises_of(stem: str) -> tuple[str, ...]:
    if synthetic := SYNTHETIC.match(stem):
        sources = synthetic["sources"]
    elif stem.startswith("audioset_"):
        sources = stem
    else:
        return ()
    if "_spkID_" in sources:
        return ()
    groups = list(groups_in(sources, NOISES))
    video = YOUTUBE.search(sources)
    return tuple(groups or ([f"youtube:{video[1]}"] if video else []))


def _speaker(stem: str) -> str:
    return group_in(stem, SPEAKERS) or "dns-unknown:test"


def _pairing_key(file: AudioFile, folder: str) -> tuple[str, ...]:
    match = PAIRING.fullmatch(file.stem)
    return (file.path.rpartition(folder)[0], *match.groups("")) if match else ()
