"""Who speaks, and which recording a noise is cut from, in the training data of every DNS Challenge."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ..base import Listing, SourceFile
from .openslr import list_by_room
from .source import Located, add_file, group_in

LICENCE = (
    "By origin: LibriVox public domain, THCHS-30 and AISHELL-1 Apache-2.0, AudioSet CC BY 4.0 (labels only), "
    "Freesound CC0, RIRs Apache-2.0; others as in the DNS Challenge's README"
)
NOTICE = "Microsoft publishes no checksums, and only the unpacked sizes: the download is smaller."


class Speakers(NamedTuple):
    language: str | None
    groups: dict[str, str]  # By a pattern for the path, whose capture fills the braces.
    # The group of every other file. It may hold the subset's named speakers, so none of those can be held out.
    unknown: str | None = None


M_AILABS = {r"/(?:fe)?male/([^/]+)/": "m-ailabs:{}"}
# By the first word of the subset's name, which the editions share.
SPEAKERS = {
    # These numbers are not LibriVox's, though the readers are.
    "read": Speakers("en", {r"_reader_(\d+)[^/]*$": "dns-reader:{}"}),
    # THCHS-30's letter is a set of texts: A11 and B11 may be one person.
    "mandarin": Speakers("zh", {r"/[A-D](\d+)_\d+[^/]*$": "thchs30:{}", r"/BAC009(S\d{4})W[^/]*$": "aishell:{}"}),
    "emotional": Speakers("en", {r"[/_](1\d{3})_[A-Z]{3}_[A-Z]{3}_[^/]*$": "crema-d:{}"}, "dns-unknown:emotional"),
    "singing": Speakers(None, {r"((?:fe)?male\d+)": "vocalset:{}"}, "dns-unknown:singing"),
    "french": Speakers("fr", M_AILABS, "dns-unknown:fr"),
    "german": Speakers("de", M_AILABS | {r"_(timpritlove|annettevogt)-": "forschergeist:{}"}, "dns-unknown:de"),
    "italian": Speakers("it", M_AILABS, "dns-unknown:it"),
    "russian": Speakers("ru", M_AILABS, "dns-unknown:ru"),
    "spanish": Speakers("es", M_AILABS | {r"_([a-z]{2}[fm]_\d{5})_\d+[^/]*$": "slr-spanish:{}"}, "dns-unknown:es"),
}
FREESOUND = re.compile(r"_Freesound_validated_(?:(\d+)(?:_|$)|(.+?)(?:_\d+)?$)")
YOUTUBE = re.compile(r"[\w-]{11}", re.ASCII)


def list_speech(subset: Located, listing: Listing) -> None:
    speakers = SPEAKERS[subset.name.partition("_")[0]]
    templates = {re.compile(pattern): group for pattern, group in speakers.groups.items()}
    files = [(file, group_in(file.path, templates)) for file in subset.audio(listing)]
    train_only = speakers.unknown is not None and any(group is None for _, group in files)
    for file, named in files:
        if group := named or speakers.unknown:
            listing.files.append(SourceFile(file.location, file.path, group, speakers.language, train_only=train_only))
        else:
            add_file(listing, file, None)


def list_noise(subset: Located, listing: Listing) -> None:
    for file in subset.audio(listing):
        if sound := FREESOUND.search(file.stem):  # The class before it and the chunk after it do not matter.
            add_file(listing, file, f"freesound:{sound[1] or sound[2]}")
        else:
            add_file(listing, file, f"youtube:{file.stem}" if YOUTUBE.fullmatch(file.stem) else None)


LISTERS: dict[str, Callable[[Located, Listing], None]] = {
    "speech": list_speech,
    "noise": list_noise,
    "rir": list_by_room,
}
