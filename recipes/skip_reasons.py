"""Why a build leaves a file, or a stretch of one, out. The names are stored in `dataset.json`."""

from typing import NamedTuple


class SkipReason(NamedTuple):
    meaning: str
    is_loss: bool = False  # What is left out by design does not count against `max_skipped_share`.


_LOSSES = {
    "unreadable": "It cannot be opened, or holds no audio in a known format.",
    "cut_short": "It ends before its header or its last frame says.",
    "damaged": "A part of it does not decode, or fails its checksum.",
    "stale_header": "It holds more than its header states, as when a recorder crashed.",
    "changing_format": "It changes between two numbers of channels, neither of which is one.",
    "gap": "It is an RIR or a pair's clean side, and lacks packets.",
    "unsupported_rate": "Its sample rate is under 1 kHz or over 768 kHz.",
    "too_many_channels": "It has more than 128 channels.",
    "empty": "It has no bytes, or no samples.",
    "silent": "It holds no sound within the dataset's band.",
    "non_finite": "It holds NaN or infinity.",
    "lfs_pointer": "It is a Git LFS pointer in place of the audio.",
    "broken_link": "It is a link to something that is not there, or a link in an archive.",
    "no_audio": "It is a WebDataset sample without audio.",
    "missing_shard": "The numbers of the Shar shards have a gap.",
    "unexpected_name": "Its name does not tell its group.",
    "outside_file": "The file does not have the listed stretch or channel.",
    "unequal_lengths": "The two files of the pair differ in length.",
    "no_reference": "The clean side of the pair is missing.",
    "no_location": "WHAM!'s table does not say where it was recorded.",
    "no_speaker": "The corpus does not say who speaks.",
}
_BY_DESIGN = {
    "not_speech": "The screen finds too little speech in it.",
    "clipped": "The screen finds it clipped.",
    "noisy": "The screen finds it too noisy for a target.",
    "second_talker": "The screen hears two people speak at once.",
    "reverberant": "The screen finds it too reverberant for a target.",
    "narrow_band": "The screen finds that it lacks its top band, as up-sampled audio does.",
    "low_dnsmos": "Its DNSMOS is under quality.min_dnsmos.",
    "other_voice": "It is not the voice of its group's speaker.",
    "speech_in_noise": "It is clear speech within a noise.",
    "no_direct_path": "It is an RIR without a direct path, which the target needs.",
    "too_short": "It is speech under mix.min_seconds, noise under 0.1 s, or a stretch of no length.",
    "overlap": "Two speakers' stretches share it.",
    "duplicate": "It repeats another file.",
    "not_kept": "It does not meet its source's `keep`.",
    "not_selected": "It is of another microphone, channel or role than the source asks for.",
    "over_hours": "It is beyond a limit on hours.",
    "in_test_set": "It is of a group that an official test set holds.",
    "leaks_into_frozen": "It would leak into a frozen split.",
    "not_audio": "It is a text, a picture, an archive or the like.",
    "circular_link": "It is a link back to a folder that it lies in.",
    "sidecar": "It is a `._` file from macOS.",
    "hidden_folder": "It is a folder whose name starts with a dot.",
}
SKIP_REASONS = {name: SkipReason(meaning, name in _LOSSES) for name, meaning in (_LOSSES | _BY_DESIGN).items()}
