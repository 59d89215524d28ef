"""Scores each system's version of each clip."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from ....common.code_hashes import class_hash
from ....common.extensions import is_outside
from ....common.files import Location
from ...enhancer.workers import run_model
from ..inputs.clips import SILENT_TARGETS, ScoredClip
from ..measuring.measurements import Measurements, Request
from ..measuring.sounds import Measured, of_reference
from ..results import Score
from . import GROUPS, METRICS, SECS_MODELS, SPEECHBERT_LAYER, Scoring, measure_of, signals


class Version(NamedTuple):
    """A system's, of a clip."""

    clip: ScoredClip
    path: Location
    delay: float  # In samples at RATE.


class Scorer:
    def __init__(self, scoring: Scoring, measurements: Measurements) -> None:
        """Fetches the models, so that one which cannot be had stops the evaluation before it starts."""
        self.scoring, self.measurements = scoring, measurements
        self._named = {measure_of(name): name for name in scoring.metrics}  # One metric of each measure.
        self._descriptions = {measure: self._prepare(measure) for measure in scoring.measures}

    @property
    def models(self) -> dict[str, str]:
        return {name: self._descriptions[measure_of(name)] for name in self.scoring.metrics}

    def score(
        self, versions: Sequence[Version], blank: Collection[ScoredClip], misfits: Mapping[ScoredClip, str]
    ) -> dict[str, list[Score | None]]:
        """By metric. None where a clip lacks the reference that the metric needs.

        `blank` are the clips whose input is unusable, and `misfits` says why an input is not of its reference.
        """
        scores: dict[str, list[Score | None]] = {}
        others = {"voice": self._voices, "transcript": self._words, "phonemes": self._phonemes, "frames": self._frames}
        others |= {"dnsmos": self._dnsmos, "attenuation": self._attenuation}
        for measure in self.scoring.measures:
            score = others.get(measure, partial(self._compare, measure))
            chosen = [version for version in versions if applies(self._named[measure], version.clip, self.scoring)]
            results = dict(zip(chosen, score(chosen), strict=True))
            for version, measured in results.items():
                if version.clip in blank and not measured.get("is_of_clip"):
                    results[version] = {"failure": measured.get("failure", "the input is unusable"), "is_of_clip": True}
                elif version.clip in misfits and METRICS.find(self._named[measure]).needs_reference:
                    results[version] = {"failure": misfits[version.clip], "is_of_clip": True}
            for name in self.scoring.metrics:
                if measure_of(name) == measure:
                    scores[name] = [
                        _to_score(results[version], name, version.clip) if version in results else None
                        for version in versions
                    ]
        return scores

    def _prepare(self, measure: str) -> str:
        """Returns what gives the figure, for readers."""
        if measure == "transcript":
            from .pretrained import WhisperTranscriber, is_whisper
            from .text import ErrorCounter
            from .wav2vec import CtcTranscriber

            model, option = self.scoring.asr_model, "--asr-model"
            kind = WhisperTranscriber if is_whisper(model, option) else CtcTranscriber
            self._transcriber = kind.find(model, option)
            self._count_errors = ErrorCounter(self._transcriber.spellings())
            basis = "the true text" if self.scoring.true_text else "its transcript of the reference"
            return f"{self._transcriber}, against {basis}"
        if measure == "phonemes":
            from .wav2vec import CtcTranscriber

            self._phoneme_reader = CtcTranscriber.find(self.scoring.phoneme_model, "--phoneme-model")
            return f"the phonemes that {self._phoneme_reader} hears"
        if measure == "frames":
            from .wav2vec import FrameMatcher

            self._frame_matcher = FrameMatcher.find(self.scoring.speechbert_model, "--speechbert-model")
            return f"precision at layer {SPEECHBERT_LAYER} of {self._frame_matcher}"
        if measure == "voice":
            from .pretrained import SpeakerModel

            encoder = self.scoring.secs_encoder
            model = self.scoring.secs_model or SECS_MODELS[encoder]
            self._voice_encoder = SpeakerModel.find(encoder, model, "--secs-model")
            return f"{encoder} from {self._voice_encoder}"
        metric = METRICS.find(self._named[measure])
        if is_outside(measure):
            return f"{measure} ({class_hash(metric)[:8]})"
        package = (*metric.packages, "noisemill")[0]
        return f"{package} {metadata.version(package)}, {metric.variant}".removesuffix(", ")

    def _dnsmos(self, versions: Sequence[Version]) -> list[Measured]:
        return self.measurements.apply(signals.dnsmos, [(version.path,) for version in versions], "Scoring dnsmos")

    def _attenuation(self, versions: Sequence[Version]) -> list[Measured]:
        jobs = [(clip.noisy, path, clip.sample_rate) for clip, path, _ in versions]
        return self.measurements.apply(signals.attenuation, jobs, "Scoring attenuation")

    def _compare(self, measure: str, versions: Sequence[Version]) -> list[Measured]:
        name = GROUPS.get(measure, [measure])[0]  # Any of a group gives them all.
        code = class_hash(metric := METRICS.find(name))
        jobs = [
            (name, code, clip.clean if metric.needs_reference else None, *rest, metric.rate_to_read(clip.sample_rate))
            for clip, *rest in versions
        ]
        return self.measurements.apply(signals.compare, jobs, f"Scoring {measure}")

    def _run_model(self, model: Any, name: str, jobs: Sequence[Request], label: str) -> list[Measured]:
        executor = self.measurements.executor
        identity = [name, model.weights.fingerprint, executor.device]  # A GPU computes in half precision.
        return self.measurements.take(identity, jobs, partial(run_model, executor, model, label=label))

    def _voices(self, versions: Sequence[Version]) -> list[Measured]:
        jobs = [(path,) for version in versions for path in (version.clip.clean, version.path)]
        voices = self._run_model(self._voice_encoder, self._voice_encoder.encoder, jobs, "Embedding voices")
        return [
            _reference_failure(clean) or _cosine(clean, estimate)
            for clean, estimate in zip(voices[::2], voices[1::2], strict=True)
        ]

    def _frames(self, versions: Sequence[Version]) -> list[Measured]:
        jobs = [(clip.clean, path, delay) for clip, path, delay in versions]
        return self._run_model(self._frame_matcher, "frames", jobs, "Scoring speechbertscore")

    def _phonemes(self, versions: Sequence[Version]) -> list[Measured]:
        jobs = [(path, None) for version in versions for path in (version.clip.clean, version.path)]
        transcripts = self._run_model(self._phoneme_reader, "transcript", jobs, "Transcribing phonemes")
        return [
            _reference_failure(clean) or _phoneme_similarity(clean, estimate)
            for clean, estimate in zip(transcripts[::2], transcripts[1::2], strict=True)
        ]

    def _words(self, versions: Sequence[Version]) -> list[Measured]:
        """Every system's version of a clip is decoded in one language: its label's, or else its reference's."""
        from .pretrained import whisper_language

        transcribe = partial(self._run_model, self._transcriber, "transcript")
        pairs = [(version.clip, version.path) for version in versions]
        languages = {clip: whisper_language(clip.language) for clip, _ in pairs}
        # Reversed, so that a clip without a reference takes the language of its first system, which is the input.
        sources = {clip: clip.clean or path for clip, path in reversed(pairs)}
        asked = [clip for clip, language in languages.items() if not (self.scoring.true_text and language)]
        transcripts = transcribe([(sources[clip], languages[clip]) for clip in asked], "Transcribing references")
        references = {clip: {"language": language} for clip, language in languages.items()}
        for clip, transcript in zip(asked, transcripts, strict=True):
            if not (self.scoring.true_text and "failure" in transcript):  # A true text needs no audio.
                references[clip] = transcript
        estimates = transcribe([(path, references[clip].get("language")) for clip, path in pairs], "Transcribing")
        return [
            _reference_failure(references[clip]) or self._errors(clip, references[clip], estimate)
            for (clip, _), estimate in zip(pairs, estimates, strict=True)
        ]

    def _errors(self, clip: ScoredClip, reference: Measured, estimate: Measured) -> Measured:
        if (text := clip.text if self.scoring.true_text else reference["text"]) is None:
            return {"failure": "it has no true text", "is_of_clip": True}
        language = reference["language"] or estimate.get("language", "en")
        errors = self._count_errors(text, estimate.get("text", ""), language)
        if not errors.reference_length:
            return {"failure": "the reference holds no words", "is_of_clip": True}
        details = {"weight": errors.reference_length, "transcript": estimate.get("text"), "reference_text": text}
        return {**estimate, "wer": errors.wer, "her": errors.her, "details": details}


def applies(metric: str, clip: ScoredClip, scoring: Scoring) -> bool:
    if (clip.mixture in SILENT_TARGETS) != METRICS.find(metric).is_of_noise_alone:
        return False
    has_text = measure_of(metric) == "transcript" and scoring.true_text and clip.text is not None
    return not METRICS.find(metric).needs_reference or has_text or clip.clean is not None


def _to_score(measured: Measured, metric: str, clip: ScoredClip) -> Score:
    value = METRICS.find(metric).worst if "failure" in measured else measured[metric]
    value = None if measured.get("is_of_clip") else value
    sample_rate = METRICS.find(metric).rate_taken(clip.sample_rate)
    return Score(value, failure=measured.get("failure"), sample_rate=sample_rate, **measured.get("details", {}))


def _reference_failure(reference: Measured) -> Measured | None:
    return {"failure": of_reference(reference["failure"]), "is_of_clip": True} if "failure" in reference else None


def _phoneme_similarity(reference: Measured, estimate: Measured) -> Measured:
    from .text import phoneme_similarity

    if not reference["text"].strip():
        return {"failure": "the reference holds no phonemes", "is_of_clip": True}
    return estimate if "failure" in estimate else {"lps": phoneme_similarity(reference["text"], estimate["text"])}


def _cosine(reference: Measured, estimate: Measured) -> Measured:
    if "failure" in estimate:
        return estimate
    first, second = reference["embedding"], estimate["embedding"]
    cosine = np.dot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second))
    return {"secs": float(cosine)} if np.isfinite(cosine) else {"failure": "the score is not finite"}
