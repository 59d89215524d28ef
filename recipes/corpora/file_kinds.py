"""What a file's name alone can tell. Whatever it does not rule out goes to the decoder, which judges by content."""

import os

AUDIO_SUFFIXES = frozenset(
    """
    .wav .wave .bwf .w64 .rf64 .flac .aif .aiff .aifc .au .snd .caf .sph .wv .ape .tta .shn .raw .pcm
    .ogg .oga .opus .spx .mp2 .mp3 .m4a .m4b .mp4 .mov .aac .ac3 .wma .asf .webm .mka .mkv .3gp .3g2 .amr .gsm
    """.split()  # noqa: SIM905
)
# Text and tables, labels, documents, pictures, archives, arrays, code, playlists, and what editors leave.
COMPANION_SUFFIXES = frozenset(
    """
    .txt .text .csv .tsv .json .jsonl .ndjson .yaml .yml .toml .ini .cfg .conf .xml .log .lst .list .scp .parquet .db
    .lab .textgrid .phn .wrd .trn .trs .stm .ctm .rttm .uem .eaf .cha .srt .vtt .lrc .jams .mid .midi
    .md .rst .html .htm .pdf .rtf .doc .docx .odt .xls .xlsx .ods .ppt .pptx .tex .bib .nfo .url .lnk
    .jpg .jpeg .png .gif .bmp .svg .webp .tif .tiff .heic .ico
    .zip .tar .gz .tgz .bz2 .xz .zst .7z .rar .md5 .sha1 .sha256 .sfv .ffp .torrent .dvc .lock
    .npy .npz .pt .pth .pkl .h5 .hdf5 .ark .safetensors .py .pyc .ipynb .sh .bat .pl .m
    .m3u .m3u8 .pls .cue .asd .pkf .sfk .reapeaks .rpp .aup .aup3 .xmp
    """.split()  # noqa: SIM905
)
# The last is how macOS stores a folder's picture.
COMPANION_NAMES = frozenset(
    {"readme", "license", "licence", "copying", "notice", "authors", "annotations", "makefile", "md5sums", "icon\r"}
)


def has_audio_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES


def is_companion(name: str) -> bool:
    """Whether the name is that of something kept beside audio, such as a transcript or `.DS_Store`."""
    stem, suffix = os.path.splitext(name.lower())
    if suffix in AUDIO_SUFFIXES:
        return False
    return suffix in COMPANION_SUFFIXES or stem in COMPANION_NAMES or name.startswith(".")
