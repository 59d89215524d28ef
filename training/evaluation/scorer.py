"""Scores files. Each measurement is kept under the content of its audio and model, so none is repeated or stale."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ...pipeline.executor import Executor
from ...recipes.seeding import digest
from . import signals
from .clips import Clip
from .metrics import METRICS, PACKAGES, SECS_MODELS, Scoring
from .results import Score
from .workers import file_sha256, run_model

FILES_PER_TASK = 4

Job = tuple[Any, ...]  # A measure's arguments.
Measured = dict[str, Any]  # Its values, or the `failure` that says why there are none.
Pair = tuple[Clip, Path]


class Scorer:
    def __init__(self, scoring: Scoring, executor: Executor, cache: sqlite3.Connection) -> None:
        """Fetches the models, so that one which cannot be had stops the evaluation before it starts."""
        self.scoring, self.executor, self.cache = scoring, executor, cache
        self._hashes: dict[Path, str] = {}
        self._identities: dict[str, Any] = {}
        self._descriptions: dict[str, str] = {}
        for measure in scoring.measures:
            self._identities[measure], self._descriptions[measure] = self._identify(measure)
        cache.execute("CREATE TABLE IF NOT EXISTS measured (key TEXT PRIMARY KEY, value TEXT)")

    @property
    def models(self) -> dict[str, str]:
        return {name: self._descriptions[METRICS[name].measure] for name in self.scoring.metrics}

    def score(self, pairs: Sequence[Pair]) -> dict[str, list[Score | None]]:
        """By metric. None where a clip lacks the reference that the metric needs."""
        paths = list({path: None for clip, estimate in pairs for path in (clip.clean, estimate) if path})
        self._hashes = dict(zip(paths, self.executor.map(file_sha256, paths, "Hashing"), strict=True))
        scores: dict[str, list[Score | None]] = {}
        for measure in self.scoring.measures:
            score = {"voice": self._voices, "transcript": self._words}.get(measure, partial(self._signals, measure))
            chosen = [pair for pair in pairs if applies(measure, pair[0], self.scoring)]
            found = dict(zip(chosen, score(chosen), strict=True))
            for name in self.scoring.metrics:
                if METRICS[name].measure == measure:
                    scores[name] = [_to_score(found[pair], name) if pair in found else None for pair in pairs]
        return scores

    def _identify(self, measure: str) -> tuple[Any, str]:
        """All that decides a measure's values, and its name for readers."""
        if measure == "transcript":
            from .listeners import Transcriber
            from .text import ErrorCounter

            self._transcriber = Transcriber.find(self.scoring.asr_model)
            self._count_errors, weights = ErrorCounter(self._transcriber.spellings()), self._transcriber.weights
            basis = "the true text" if self.scoring.true_text else "its transcript of the reference"
            identity = [weights.fingerprint, version("transformers")]
            return identity, f"{weights.location} ({weights.fingerprint[:8]}), against {basis}"
        if measure == "voice":
            from .listeners import VoiceEncoder

            encoder = self.scoring.secs_encoder
            self._voice_encoder = VoiceEncoder.find(encoder, self.scoring.secs_model or SECS_MODELS[encoder])
            weights = self._voice_encoder.weights
            return [encoder, weights.fingerprint], f"{encoder} from {weights.location} ({weights.fingerprint[:8]})"
        package = PACKAGES.get(measure, ["noisemill"])[0]
        variant = {"dnsmos": ", DNSMOS P.835", "pesq": ", wide band"}.get(measure, "")
        return version(package), f"{package} {version(package)}{variant}"

    def _signals(self, measure: str, pairs: Sequence[Pair]) -> list[Measured]:
        function: Callable[..., Measured] = signals.dnsmos if measure == "dnsmos" else partial(signals.compare, measure)
        jobs: list[Job] = [(path,) if measure == "dnsmos" else (clip.clean, path) for clip, path in pairs]
        stream = partial(self.executor.stream, partial(signals.attempt, function), per_task=FILES_PER_TASK)
        return self._measure(measure, jobs, partial(stream, label=f"Scoring {measure}"))

    def _voices(self, pairs: Sequence[Pair]) -> list[Measured]:
        jobs = [(path,) for clip, estimate in pairs for path in (clip.clean, estimate)]
        run = partial(run_model, self.executor, self._voice_encoder, label="Embedding voices")
        voices = self._measure("voice", jobs, run)
        return [
            _failure(clean, estimate) or _cosine(clean["embedding"], estimate["embedding"])
            for clean, estimate in zip(voices[::2], voices[1::2], strict=True)
        ]

    def _words(self, pairs: Sequence[Pair]) -> list[Measured]:
        """Every system's version of a clip is decoded in one language: its label's, or that heard in its reference."""
        from .listeners import whisper_language

        def transcribe(jobs: Sequence[Job], label: str) -> list[Measured]:
            return self._measure("transcript", jobs, partial(run_model, self.executor, self._transcriber, label=label))

        languages = {clip: whisper_language(clip.language) for clip, _ in pairs}
        # Reversed, so that a clip without a reference is heard in its first system, which is the input.
        sources = {clip: clip.clean or path for clip, path in reversed(pairs)}
        asked = [clip for clip, language in languages.items() if not (self.scoring.true_text and language)]
        heard = transcribe([(sources[clip], languages[clip]) for clip in asked], "Transcribing references")
        references = {clip: {"language": language} for clip, language in languages.items()}
        references |= dict(zip(asked, heard, strict=True))
        estimates = transcribe([(path, references[clip].get("language")) for clip, path in pairs], "Transcribing")
        return [
            _failure(references[clip], estimate) or self._errors(clip, references[clip], estimate["text"])
            for (clip, _), estimate in zip(pairs, estimates, strict=True)
        ]

    def _errors(self, clip: Clip, reference: Measured, transcript: str) -> Measured:
        text = clip.text if self.scoring.true_text else reference["text"]
        if text is None:
            return {"failure": "it has no true text"}
        errors = self._count_errors(text, transcript, reference["language"])
        if not errors.reference_length:
            return {"failure": "the reference holds no words"}
        details = {"weight": errors.reference_length, "transcript": transcript, "reference_text": text}
        return {"wer": errors.wer, "her": errors.her, "details": details}

    def _measure(
        self, measure: str, jobs: Sequence[Job], run: Callable[[Sequence[Job]], Iterable[Measured]]
    ) -> list[Measured]:
        identity = [measure, version("noisemill"), self._identities[measure]]
        keys = [digest(identity, [self._hashes.get(part, part) for part in job]) for job in jobs]
        found: dict[str, Measured] = {}
        wanted: dict[str, Job] = {}
        for key, job in dict(zip(keys, jobs, strict=True)).items():
            if row := self.cache.execute("SELECT value FROM measured WHERE key = ?", [key]).fetchone():
                found[key] = json.loads(row[0])
            else:
                wanted[key] = job
        for key, measured in zip(wanted, run(list(wanted.values())) if wanted else (), strict=True):
            found[key] = measured
            if "failure" not in measured:  # A file that could not be read may be readable next time.
                with self.cache:
                    self.cache.execute("INSERT INTO measured VALUES (?, ?)", [key, json.dumps(measured)])
        return [found[key] for key in keys]


def applies(measure: str, clip: Clip, scoring: Scoring) -> bool:
    has_text = measure == "transcript" and scoring.true_text and clip.text is not None
    return measure == "dnsmos" or has_text or clip.clean is not None


def _to_score(measured: Measured, metric: str) -> Score:
    return Score(measured.get(metric), failure=measured.get("failure"), **measured.get("details", {}))


def _failure(reference: Measured, estimate: Measured) -> Measured | None:
    if "failure" in reference:
        return {"failure": reference["failure"].replace("the audio", "the reference")}
    return estimate if "failure" in estimate else None


def _cosine(first: Sequence[float], second: Sequence[float]) -> Measured:
    cosine = np.dot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second))
    return {"secs": float(cosine)} if np.isfinite(cosine) else {"failure": "the score is not finite"}
