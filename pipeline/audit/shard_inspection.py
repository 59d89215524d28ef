"""Reads one shard from first byte to last, and checks all that its samples can show by themselves."""

import hashlib
import io
import json
import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import IO, Any

import numpy as np
import pyarrow as pa
import soundfile

from ...common.files import Location
from ...manifests.speeds import length_at
from ...recipes.members import STEMS
from ..dataset.records.description import EncoderIdentity, ShardEntry
from ..dataset.storage.shards import index_row, member_name
from ..encoders.storage import RANGE_SUFFIX, Quantised, from_members
from ..samples.distorting import find_contradiction
from ..samples.mixing import level_of, meters_for, power
from ..samples.wind import ROUNDING_STEPS, Wind
from .band_check import find_band_fault
from .enrolment_check import find_enrolment_fault
from .levels import SNR_TOLERANCE_DB, find_stem_fault, find_sum_fault
from .separation import CosineTally

LEVEL_TOLERANCE_DB = 0.02
FRAME_TOLERANCE = 2  # For each 30 s window of an encoder.
AUDIO_FIELDS = ("noisy", "clean", *STEMS, "enrolment")
# The keys that are empty in the JSON of each kind of mixture, and those that are not.
LACKS = {
    "noisy": (),
    "clean": ("snr_db", "noises", "babble", "talker", "rir", "distortions"),
    "noise_only": ("snr_db", "speaker", "text", "babble", "talker", "rir"),
    "absent": ("text",),
}
NEEDS = {
    "noisy": ("snr_db", "speaker"),
    "clean": ("speaker",),
    "noise_only": ("noises",),
    "absent": ("snr_db", "speaker", "talker"),
}
SILENT_TARGETS = ("noise_only", "absent")
NEGATIVES_SCHEMA = pa.schema(
    {
        "sample": pa.string(),
        "sample_speaker": pa.string(),
        "key": pa.string(),
        "speaker": pa.string(),
        "vector": pa.binary(),
    }
)


@dataclass(frozen=True)
class Expectation:
    """What dataset.json and the index claim of a shard."""

    location: Location
    entry: ShardEntry
    fields: list[str]
    sample_rate: int
    target: str  # For a sample that does not say its own.
    encoders: Mapping[str, EncoderIdentity]
    groups: Mapping[str, int]
    index: pa.Table | None  # Its rows, or None if the index cannot be read.

    @property
    def audio_fields(self) -> list[str]:
        return [name for name in self.fields if name in AUDIO_FIELDS and name not in self.encoders]


@dataclass
class Findings:
    """What the shard holds, for checks that span shards."""

    problems: list[tuple[str, str]] = field(default_factory=list)  # The check and its message.
    counts: Counter[str] = field(default_factory=Counter)
    speakers: dict[str, str | None] = field(default_factory=dict)  # By sample key. None where nobody speaks.
    # A sample, by its speaker, another who is heard in it, and how.
    others: dict[tuple[str, str, str], str] = field(default_factory=dict)
    speech: dict[str, str] = field(default_factory=dict)  # The hash of each sample's file, by its key.
    # A sample, by the part that another segment plays in it, and that segment's key, speaker and file's hash.
    borrowed: dict[tuple[str, str, str, str], str] = field(default_factory=dict)
    # A sample, by its enrolment's key and the hashes of its audio and its embedding.
    enrolments: dict[tuple[str, str, bytes], str] = field(default_factory=dict)
    # A sample that uses it, by kind and group.
    groups: dict[tuple[str, str], str] = field(default_factory=dict)
    # The file's name and a sample that uses it, by kind and the hash of its contents.
    contents: dict[tuple[str, str], tuple[str, str]] = field(default_factory=dict)
    negatives: list[tuple[str, str, str, str, bytes]] = field(default_factory=list)
    # Sums of unit-length embeddings, by whether they are of clean speech, and by speaker.
    voices: dict[tuple[bool, str], np.ndarray] = field(default_factory=dict)
    cosines: CosineTally = field(default_factory=CosineTally)

    def add_voice(self, is_clean: bool, speaker: str, vector: np.ndarray) -> None:
        direction = vector / max(float(np.linalg.norm(vector)), 1e-20)
        self.voices[is_clean, speaker] = self.voices.get((is_clean, speaker), 0) + direction


class _Fault(Exception):
    """Its arguments are the check and the message."""


def inspect_shard(expected: Expectation) -> Findings:
    findings, entry = Findings(), expected.entry
    try:
        with expected.location.open("rb") as file:
            size, sha256 = _inspect_samples(file, expected, findings)
    except OSError as error:
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error})"
        return Findings([("shards", cause)])
    if (count := findings.counts["samples"]) != entry.samples:
        findings.problems.insert(0, ("shards", f"holds {count} samples, and {entry.samples} were written"))
    if size != entry.bytes:
        findings.problems.insert(0, ("shards", f"has {size:,} bytes, and {entry.bytes:,} were written"))
    elif sha256 != entry.sha256:
        findings.problems.insert(0, ("shards", "no longer has the SHA-256 that was written"))
    return findings


def _inspect_samples(file: IO[bytes], expected: Expectation, findings: Findings) -> tuple[int, str]:
    """Holds one sample at a time, and returns the file's size and SHA-256."""
    listed = None if expected.index is None else {row["key"]: row for row in expected.index.to_pylist()}
    sha256, start = hashlib.sha256(), 0
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            # As in webdataset, a sample is a run of members with one key.
            for key, run in groupby(archive, lambda member: member.name.partition(".")[0]):
                members, position = list(run), file.tell()
                end = members[-1].offset_data + members[-1].size
                file.seek(start)
                sha256.update(data := file.read(end + -end % tarfile.BLOCKSIZE - start))
                file.seek(position)
                named = [
                    (member.name.partition(".")[2], data[member.offset_data - start :][: member.size])
                    for member in members
                ]
                findings.counts["samples"] += 1
                with _noting_faults(key, findings):
                    metadata = _inspect_sample(key, named, expected, findings)
                    if listed is not None:
                        audio = {name.removesuffix(".flac"): flac for name, flac in named if name.endswith(".flac")}
                        _compare_row(index_row(metadata, expected.entry.path, start, data, audio), listed.get(key))
                start += len(data)
    except tarfile.TarError as error:
        findings.problems.append(("shards", f"is not a whole tar ({error})"))
    if listed is not None and len(listed) != expected.entry.samples:
        findings.problems.append(("index", f"the index lists {len(listed)} of its {expected.entry.samples} samples"))
    file.seek(start)
    while rest := file.read(1 << 20):
        sha256.update(rest)
    return file.tell(), sha256.hexdigest()


@contextmanager
def _noting_faults(key: str, findings: Findings) -> Iterator[None]:
    try:
        yield
    except _Fault as fault:
        findings.problems.append((fault.args[0], f"sample {key}: {fault.args[1]}"))
    except Exception as error:  # Damaged JSON, FLAC and arrays each fail in their own ways.
        findings.problems.append(("members", f"sample {key} does not decode ({type(error).__name__}: {error})"))


def _inspect_sample(
    key: str, named: list[tuple[str, bytes]], expected: Expectation, findings: Findings
) -> dict[str, Any]:
    members = dict(named)
    ranges = [kind + RANGE_SUFFIX for kind, encoder in expected.encoders.items() if encoder.storage == "uint8"]
    array_fields = [name for name in (*expected.fields, *ranges) if name not in (*expected.audio_fields, "json")]
    wanted = sorted(["json", *(f"{name}.flac" for name in expected.audio_fields), *map(member_name, array_fields)])
    if (names := sorted(name for name, _ in named)) != wanted:
        raise _Fault("members", f"its members are {', '.join(names)}, not {', '.join(wanted)}")
    metadata = json.loads(members["json"])
    if key in findings.speakers:
        raise _Fault("members", "it is in this shard twice")
    _record_uses(key, metadata, findings)
    for name, value in (("key", key), ("split", expected.entry.split), ("sample_rate", expected.sample_rate)):
        if metadata[name] != value:
            raise _Fault("members", f"its JSON gives the {name} {metadata[name]}, not {value}")
    _check_audio(members, metadata, expected, findings)
    arrays = {name: np.load(io.BytesIO(members[member_name(name)]), allow_pickle=False) for name in array_fields}
    _check_embeddings(arrays, metadata, expected)
    if enrolment := metadata.get("enrolment"):
        vector_hash = hashlib.sha256(members.get("enrolment.npy", b"")).digest()[:8]
        findings.enrolments.setdefault((enrolment["key"], enrolment["audio_hash"], vector_hash), key)
    if "speaker" in arrays and metadata.get("mixture") not in SILENT_TARGETS and metadata["speaker"] is not None:
        findings.add_voice(False, metadata["speaker"], arrays["speaker"])
        findings.cosines.add(metadata, arrays)
        for negative, vector in zip(metadata["negatives"], arrays["negatives"], strict=True):
            findings.add_voice(True, negative["speaker"], vector)
            vector_hash = hashlib.sha256(vector.tobytes()).digest()[:8]
            findings.negatives.append((key, metadata["speaker"], negative["key"], negative["speaker"], vector_hash))
    return metadata


def _record_uses(key: str, metadata: Mapping[str, Any], findings: Findings) -> None:
    findings.speakers[key] = metadata["speaker"]
    uses = [] if metadata["speaker"] is None else [("speaker", {**metadata["speech"], "group": metadata["speaker"]})]
    uses += (("speaker", {"group": negative["speaker"]}) for negative in metadata["negatives"])
    findings.speech[key] = metadata["speech"].get("content")
    parts = {"talker": "a talker", "enrolment": "an enrolment"}
    voices = [(part, metadata[name]) for name, part in parts.items() if name in metadata]
    for mixture in (metadata, *metadata["positives"]):
        uses += (("noise", noise) for noise in mixture["noises"])
        uses += [("room", mixture["rir"])] if mixture["rir"] else []
        voices += (("babble", voice) for voice in mixture.get("babble", ()))
    if (talker := metadata.get("talker")) and talker["rir"]:
        uses.append(("room", talker["rir"]))
    for part, voice in voices:
        uses.append(("speaker", {**voice, "group": voice["speaker"]}))
        if part != "an enrolment":
            findings.others.setdefault((metadata["speaker"], voice["speaker"], part), key)
        if "key" in voice:
            findings.borrowed.setdefault((part, voice["key"], voice["speaker"], voice["content"]), key)
    for kind, use in uses:
        findings.groups.setdefault((kind, use["group"]), key)
        if "content" in use:
            findings.contents.setdefault((kind, use["content"]), (f"{use['source']}/{use['path']}", key))
    findings.counts["unlabelled_noise"] += not metadata["noises"] and metadata.get("target") == "provided"


def _check_audio(
    members: Mapping[str, bytes], metadata: Mapping[str, Any], expected: Expectation, findings: Findings
) -> None:
    audio, kind = dict[str, np.ndarray](), metadata.get("mixture", "noisy")
    for name in expected.audio_fields:
        with soundfile.SoundFile(io.BytesIO(members[f"{name}.flac"])) as file:
            shape = file.samplerate, file.channels, file.subtype, file.frames
            length = file.frames if name == "enrolment" else metadata["num_samples"]
            if shape != (claimed := (expected.sample_rate, 1, "PCM_16", length)):
                raise _Fault("members", f"the rate, channels, depth and length of {name} are {shape}, not {claimed}")
            audio[name] = file.read(dtype="int16")
        needs_sound = name == "noisy" or (name == "clean" and kind not in SILENT_TARGETS)
        if len(audio[name]) != length or (needs_sound and not audio[name].any()):
            raise _Fault("members", f"its {name} audio is silent or cut short")
    if abs((level_dbfs := level_of(audio["noisy"])) - metadata["level_dbfs"]) > LEVEL_TOLERANCE_DB:
        raise _Fault("levels", f"its level is {level_dbfs} dBFS, and its JSON says {metadata['level_dbfs']}")
    if "speed" in metadata or "duration_s" in metadata["speech"]:
        speed, duration_s = metadata.get("speed", 1), metadata["speech"]["duration_s"]
        if length_at(round(duration_s * expected.sample_rate), speed) != metadata["num_samples"]:
            raise _Fault("labels", f"it is not as long as {duration_s:g} s of speech at the speed {speed:g}")
    if distortions := metadata.get("distortions"):
        last = distortions[-1]  # It may have blurred the traces of the others.
        if fault := find_contradiction(last, audio["noisy"], expected.sample_rate):
            raise _Fault("distortions", f"its JSON ends with {last['kind']}, but {fault}")
    if (target := metadata.get("target", expected.target)) != "provided":
        _check_mixture(kind, target, metadata, audio, findings)
    if "speech" in audio and (fault := find_stem_fault(metadata, audio)):
        raise _Fault("levels", fault)
    if "enrolment" in audio:
        findings.counts["without_enrolment"] += "enrolment" not in metadata
        if fault := find_enrolment_fault(metadata, audio["enrolment"], audio["clean"]):
            raise _Fault("groupings", fault)
    if fault := find_band_fault({**metadata, "target": target}, audio["noisy"], audio.get("clean")):
        raise _Fault("band", fault)


def _check_mixture(
    kind: str, target: str, metadata: Mapping[str, Any], audio: Mapping[str, np.ndarray], findings: Findings
) -> None:
    if fault := _false_label(kind, metadata, audio["noisy"], audio["clean"]):
        raise _Fault("labels", f"its JSON says that it is {kind}, but {fault}")
    if talker := metadata.get("talker"):
        ours, theirs = (use["rir"]["group"] if use["rir"] else "no room" for use in (metadata, talker))
        if ours != theirs:
            raise _Fault("labels", f"it is in {ours}, and its talker is in {theirs}")
    # The input less the target is the noise only where the target is all of the speech.
    is_shown = kind == "noisy" and (metadata["rir"] is None or target == "reverberant")
    is_checked = is_shown and _check_snr(audio["noisy"], audio["clean"], metadata)
    findings.counts["snr_checked"] += is_checked or ("speech" in audio and metadata["snr_db"] is not None)


def _false_label(kind: str, metadata: Mapping[str, Any], noisy: np.ndarray, clean: np.ndarray) -> str | None:
    if kind not in LACKS:
        return "there is no such mixture"
    if given := [name for name in LACKS[kind] if metadata.get(name) not in (None, [])]:
        return f"it has {given[0]}"
    if missing := [name for name in NEEDS[kind] if metadata.get(name) in (None, [])]:
        return f"it has no {missing[0]}"
    if kind in SILENT_TARGETS:
        return "its target is not silent" if clean.any() else None
    if np.array_equal(noisy, clean) != (kind == "clean"):
        return f"its input is {'not ' * (kind == 'clean')}its target"
    return "it names no noise" if kind == "noisy" and not (metadata["noises"] or metadata.get("babble")) else None


def _check_snr(noisy: np.ndarray, clean: np.ndarray, metadata: Mapping[str, Any]) -> bool:
    """Whether it could: the SNR is that before any distortion, and only wind that clips nothing can be undone."""
    rate, snr_over, most_error = metadata["sample_rate"], metadata.get("snr_over", "sample"), 0.0
    if distortions := metadata.get("distortions"):
        # Undoing it leaves an error, which could move a frame across the threshold of activity.
        if (
            [distortion["kind"] for distortion in distortions] != ["wind"]
            or distortions[0]["clipped_samples"]
            or snr_over != "sample"
        ):
            return False
        noisy, most_error = Wind.undo(distortions[0], noisy, rate)
        most_error += ROUNDING_STEPS  # That of the target.
    meters, rest = meters_for(snr_over, rate), np.subtract(noisy, clean, dtype=np.float64)
    speech_power, noise_power = meters.speech(clean), meters.noise(rest)
    snr_db = 10 * np.log10(speech_power / noise_power) if noise_power else np.inf
    unsure = min(
        most_error * sum(signal_power**-0.5 for signal_power in (speech_power, noise_power) if signal_power), 0.999
    )
    unsure_db = -20 * np.log10(1 - unsure)
    if "talker" in metadata:
        if fault := find_sum_fault(metadata, clean, power(rest), unsure_db):
            raise _Fault("levels", fault)
    elif abs(snr_db - metadata["snr_db"]) > SNR_TOLERANCE_DB + unsure_db:
        raise _Fault("levels", f"its SNR is {snr_db:.2f} dB, and its JSON says {metadata['snr_db']}")
    return True


def _check_embeddings(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any], expected: Expectation) -> None:
    is_unspoken = metadata["speaker"] is None or metadata.get("mixture") == "absent"
    groups = dict.fromkeys(expected.groups, 0) if is_unspoken else expected.groups
    for name, count in groups.items():
        if len(metadata[name]) != count:
            raise _Fault("groupings", f"its JSON lists {len(metadata[name])} {name}, not {count}")
    for name, array in arrays.items():
        if name not in expected.fields:
            continue
        encoder = expected.encoders[name if name in expected.encoders else "speaker"]
        rows: tuple[int, ...] = (groups[name],) if name in groups else ()
        if encoder.frames_per_second is not None and encoder is not expected.encoders.get("speaker"):
            seconds = metadata["num_samples"] / expected.sample_rate
            frames = round(seconds * encoder.frames_per_second)
            rows = (len(array) if abs(len(array) - frames) <= FRAME_TOLERANCE * (1 + seconds // 30) else frames,)
        shape, dtype = (*rows, encoder.width), np.dtype(encoder.storage)
        if (array.shape, array.dtype) != (shape, dtype):
            raise _Fault("members", f"{name} is {array.dtype} {array.shape}, not {dtype} {shape}")
        stored = from_members(name, arrays)
        if not np.isfinite(stored.ranges if isinstance(stored, Quantised) else array).all():
            raise _Fault("members", f"{name} holds values that are not finite")
        if name not in (*expected.encoders, *groups) and array.any() != ("enrolment" in metadata):
            raise _Fault("groupings", "the embedding of its enrolment is zero, or it has one without an enrolment")
        if isinstance(stored, Quantised) and (stored.ranges[:, 0] > stored.ranges[:, 1]).any():
            raise _Fault("members", f"a range of {name} ends below its start")
    if "speaker" in arrays:
        same_speech = {vector.tobytes() for vector in (arrays["speaker"], *arrays["positives"])}
        if any(vector.tobytes() in same_speech for vector in arrays["negatives"]):
            raise _Fault("groupings", "one of its negatives is its own embedding")


def _compare_row(actual: Mapping[str, Any], listed: Mapping[str, Any] | None) -> None:
    if listed is None:
        raise _Fault("index", "the index does not list it in this shard")
    if wrong := [name for name, value in listed.items() if actual.get(name) != value]:
        if all(name.endswith("crc32") for name in wrong):
            raise _Fault("shards", "its bytes are not those that were written")
        raise _Fault("index", f"its {wrong[0]} is {actual.get(wrong[0])}, and the index says {listed[wrong[0]]}")
