"""A sample's `KEY.json`: its keys, and how a plan and its rendered audio fill them. Their order is part of a shard."""

from typing import Any, NotRequired, TypedDict

from ...manifests.audio.band import sample_band
from ...manifests.clips import Clip, sample_key
from .enrolments import Enrolment
from .mixing import Mixture
from .planned import Noise, PlannedMixture, PlannedSample

CONTENT_DIGITS = 16


class FileMetadata(TypedDict):
    source: str
    path: str
    part: NotRequired[str]
    channel: int
    content: str  # The start of the file's SHA-256.


class SpeechMetadata(FileMetadata):
    offset_s: float
    duration_s: NotRequired[float]  # Before a change of speed.


class NoiseMetadata(FileMetadata):
    segment_s: NotRequired[list[float]]  # Of a file whose speech was cut out: the piece that is used.
    group: str
    offset_s: float
    gain_db: float  # Its power over that of the first noise.
    columns: NotRequired[dict[str, Any]]


class ProvidedNoiseMetadata(TypedDict):
    """All that a corpus says of the noise in its pair."""

    group: str


class RoomMetadata(FileMetadata):
    group: str
    rt60_s: float | None
    band_hz: NotRequired[float]  # Above it, the room's reflections are made up.
    columns: NotRequired[dict[str, Any]]


class VoiceMetadata(FileMetadata):
    """A stretch of another segment than the sample's own."""

    speaker: str
    key: str  # Of the first sample that is made of that segment.
    offset_s: float
    segment_s: list[float]


class TalkerMetadata(VoiceMetadata):
    start_s: float  # In the sample.
    duration_s: float
    speed: NotRequired[float]  # Where it is not 1. Its source's stretch is so many times `duration_s`.
    level_db: float | None  # The speech over the whole sample, over the talker while that speaks. None if `absent`.
    noise_correlation: float | None  # With it and the next, the two levels give that of their sum.
    tail_db: float | None  # All its energy over that while it speaks: above 0 where its room rings on.
    rir: RoomMetadata | None


class EnrolmentMetadata(VoiceMetadata):
    duration_s: float
    audio_hash: NotRequired[str]  # Of a stored one.


class MixtureMetadata(TypedDict):
    snr_db: float | None  # Before the distortions. In an `absent` sample, it is of the talker over the noise.
    snr_over: str | None
    level_dbfs: float  # After the distortions.
    noises: list[NoiseMetadata | ProvidedNoiseMetadata]
    rir: RoomMetadata | None
    distortions: list[dict[str, Any]]  # In the order applied: its `kind`, its draws and what its `apply` measured.
    mixture: NotRequired[str]  # Unless it is noisy.
    babble: NotRequired[list[VoiceMetadata]]
    talker: NotRequired[TalkerMetadata]


class PositiveMetadata(MixtureMetadata):
    audio_hash: str


class NegativeMetadata(TypedDict):
    speaker: str
    key: str


class SampleMetadata(MixtureMetadata):
    key: str
    split: str
    speaker: str | None
    language: str | None
    text: str | None
    sample_rate: int
    num_samples: int
    band_hz: float  # The highest frequency that its target holds, or its input if it has no target.
    copy: int
    target: str
    speech: SpeechMetadata
    measures: dict[str, float]  # Of the speech as it was recorded.
    columns: dict[str, Any]
    positives: list[PositiveMetadata]
    negatives: list[NegativeMetadata]
    speed: NotRequired[float]  # Unless it is 1.
    enrolment: NotRequired[EnrolmentMetadata]
    stems_gain: NotRequired[float]


def describe_sample(plan: PlannedSample, mixture: Mixture) -> SampleMetadata:
    """But for its positives."""
    speech = plan.speech
    mixed = _describe_pair(speech, mixture) if plan.mixture is None else describe_mixture(plan.mixture, mixture)
    metadata: SampleMetadata = {
        "key": plan.key,
        "split": plan.split,
        "speaker": speech.group,
        "language": speech.language,
        "text": speech.text,
        "sample_rate": speech.sample_rate,
        "num_samples": plan.num_samples,
        "band_hz": sample_band(mixture.noisy, mixture.clean, speech.sample_rate),
        "copy": plan.copy,
        "target": "provided" if plan.mixture is None else plan.target,
        "speech": {**_describe_file(speech, speech.reference), "offset_s": speech.start / speech.sample_rate},
        "measures": speech.measures,
        "columns": dict(speech.columns),
        **mixed,
        "positives": [],
        "negatives": describe_negatives(plan),
    }
    if plan.speed != 1:
        metadata["speed"], metadata["speech"]["duration_s"] = plan.speed, speech.duration_s
    if plan.mixture is not None and plan.mixture.kind == "noise_only":
        # `speech` still says whose place it takes, so that every segment is accounted for.
        metadata.update({"speaker": None, "language": None, "text": None, "measures": {}, "columns": {}})
    elif plan.mixture is not None and plan.mixture.kind == "absent":
        metadata["text"] = None
    return metadata


def describe_enrolment(enrolment: Enrolment, offset: int) -> EnrolmentMetadata:
    return {**_describe_voice(enrolment.clip, offset), "duration_s": enrolment.num_samples / enrolment.clip.sample_rate}


def describe_negatives(plan: PlannedSample) -> list[NegativeMetadata]:
    return [{"speaker": negative.speaker, "key": negative.key} for negative in plan.negatives]


def describe_mixture(planned: PlannedMixture, mixture: Mixture) -> MixtureMetadata:
    metadata: MixtureMetadata = {
        "snr_db": mixture.snr_db,
        "snr_over": None if mixture.snr_db is None else planned.snr_over,
        "level_dbfs": mixture.level_dbfs,
        "noises": [entry for noise in planned.noises for entry in _describe_noise(noise)],
        "rir": None if planned.rir is None else _describe_room(planned.rir),
        "distortions": list(mixture.distortions),
    }
    if planned.kind != "noisy":
        metadata["mixture"] = planned.kind
    if mixture.babble_offsets:
        talkers = zip(planned.babble, mixture.babble_offsets, strict=True)
        metadata["babble"] = [_describe_voice(talker.clip, offset) for talker, offset in talkers]
    if rival := planned.talker:
        metadata["talker"] = {
            **_describe_voice(rival.clip, mixture.talker_offset),
            "start_s": rival.start / rival.clip.sample_rate,
            "duration_s": rival.num_samples / rival.clip.sample_rate,
            "level_db": mixture.talker_db,
            "noise_correlation": mixture.talker_correlation,
            "tail_db": mixture.talker_tail_db,
            "rir": None if rival.rir is None else _describe_room(rival.rir),
        }
        if rival.speed != 1:
            metadata["talker"]["speed"] = rival.speed
    return metadata


def _describe_pair(speech: Clip, mixture: Mixture) -> MixtureMetadata:
    groups = speech.pair.noise_groups if speech.pair else ()
    return {
        "snr_db": mixture.snr_db,
        "snr_over": None,
        "level_dbfs": mixture.level_dbfs,
        "noises": [ProvidedNoiseMetadata(group=group) for group in groups],
        "rir": None,
        "distortions": [],
    }


def _describe_voice(clip: Clip, offset: int) -> VoiceMetadata:
    rate = clip.sample_rate
    return {
        "speaker": clip.group,
        "key": sample_key(clip, 0),
        **_describe_file(clip, clip.reference),
        "offset_s": (clip.start + offset) / rate,
        "segment_s": [clip.start / rate, (clip.start + clip.num_samples) / rate],
    }


def _describe_noise(noise: Noise) -> list[NoiseMetadata]:
    """One entry, or for the noise of a pair, one for each group that its corpus names."""
    clip = noise.clip
    groups = (clip.pair.noise_groups or (f"{clip.source}:unlabelled",)) if clip.pair else (clip.group,)
    offset_s = (clip.start + noise.offset) / clip.sample_rate
    entries: list[NoiseMetadata] = [
        {"group": group, **_describe_file(clip), "offset_s": offset_s, "gain_db": noise.gain_db} for group in groups
    ]
    if clip.segment and not clip.pair:
        entries[0]["segment_s"] = [end / clip.sample_rate for end in (clip.start, clip.start + clip.num_samples)]
    if clip.columns and not clip.pair:  # A pair's are of its speech, which is not in this mixture.
        entries[0]["columns"] = dict(clip.columns)
    return entries


def _describe_room(rir: Clip) -> RoomMetadata:
    metadata: RoomMetadata = {"group": rir.group, **_describe_file(rir), "rt60_s": rir.rt60_s}
    if rir.band_hz:
        metadata["band_hz"] = rir.band_hz
    if rir.columns:
        metadata["columns"] = dict(rir.columns)
    return metadata


def _describe_file(clip: Clip, contents: Clip | None = None) -> FileMetadata:
    source, path, channel, content = clip.source, clip.path, clip.channel, (contents or clip).sha256[:CONTENT_DIGITS]
    if clip.part is None:
        return {"source": source, "path": path, "channel": channel, "content": content}
    return {"source": source, "path": path, "part": clip.part, "channel": channel, "content": content}
