"""A run's frozen encoders, and the embeddings of training audio that no dataset stores."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...common.errors import UserError
from ...common.seeding import digest
from ...manifests.duplicates.joins import MergedGroups
from ...manifests.speeds import length_at
from ...pipeline.dataset.folder import Dataset
from ...pipeline.encoders.embedder import Embedder
from ...pipeline.samples.draws import QuickRng
from ...pipeline.samples.mixing import change_speed
from ...recipes.embeddings import EncoderChoice
from ...recipes.loading import locate_model
from ..loader.batches import Batch
from .augmentation import other_microphone
from .checkpoint import RunInfo

MOST_ENROLMENTS_KEPT = 100_000

Embed = Callable[[Iterable[Batch]], Iterator[Batch]]  # `iter`, for batches that come with their embeddings.


def load_encoders(
    info: RunInfo, models: Mapping[str, str], trust: Collection[str], device: torch.device, origin: str
) -> Embedder:
    """`models` says, by kind, where encoders are if they have moved. `origin` is such as "RUN was trained with"."""
    choices = choose_encoders(info, models, trust)
    with explain_moves():
        embedder = Embedder(choices, device)
    for kind, identity in embedder.identities().items():
        if identity["fingerprint"] != info.encoders[kind]["fingerprint"]:
            raise UserError(
                f"{identity['model']} is not the {kind} encoder that {origin}: its weights or "
                f"settings differ. Give the original with --{kind}-model."
            )
    return embedder


def choose_encoders(info: RunInfo, models: Mapping[str, str], trust: Collection[str]) -> dict[str, EncoderChoice]:
    moved = {kind: locate_model(str(model), Path.cwd()) for kind, model in models.items()}
    return {
        kind: EncoderChoice.recorded(identity, moved.get(kind), trust, how_to_trust(identity["encoder"]))
        for kind, identity in info.encoders.items()
    }


def how_to_trust(name: str) -> str:
    return f"add --trust {name}, or trust=[{name!r}] in Python"


@contextmanager
def explain_moves() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{error}\nIf an encoder has moved, use --semantic-model or --speaker-model.") from None


def with_enrolled_speaker(batches: Iterable[Batch]) -> Iterator[Batch]:
    return (replace(batch, speaker=batch.enrolment_speaker) for batch in batches)


class Voices:
    """Which speakers are surely different people."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        described = [dataset.description for dataset in datasets]
        self._person = MergedGroups(join.groups for description in described for join in description.joins)
        ties = (tie.groups for description in described if description.voices for tie in description.voices.ties)
        self._tied = {frozenset(map(self._person, groups)) for groups in ties}

    def negatives(self, batch: Batch) -> list[list[int]]:
        """For each sample, its batch mates who are someone else. A silent target is nobody."""
        assert batch.metadata is not None
        speakers = [None if sample.get("mixture") == "absent" else sample["speaker"] for sample in batch.metadata]
        people = [speaker and self._person(speaker) for speaker in speakers]
        return [[row for row, other in enumerate(people) if self._differ(person, other)] for person in people]

    def _differ(self, person: str | None, other: str | None) -> bool:
        return bool(person and other and person != other and frozenset((person, other)) not in self._tied)


class BatchEmbedder:
    """Gives a batch the embeddings of the very audio that it holds."""

    def __init__(self, embedder: Embedder, sample_rate: int, voices: Voices | None) -> None:
        """With `voices`, a sample's positive is its target, and its negatives are other speakers' in the batch."""
        self._embedder, self._sample_rate, self._voices = embedder, sample_rate, voices
        self._lock = Lock()  # Validation calls it while the next steps are prepared.
        self._played: OrderedDict[tuple[str, bool], Tensor] = OrderedDict()

    def __call__(self, batches: Iterable[Batch], microphone_probability: float = 0) -> Iterator[Batch]:
        return (self._completed(batch, microphone_probability) for batch in batches)

    def _completed(self, batch: Batch, microphone_probability: float) -> Batch:
        if not batch.keys:
            return batch
        if "semantic" in self._embedder.encoders:
            frames = self._embed("semantic", batch.noisy, batch.lengths)
            batch = replace(batch, semantic=_padded(frames), semantic_lengths=_lengths(frames))
        if batch.enrolment_speaker is not None:
            enrolled = (self._enrolled(batch, row, microphone_probability) for row in range(len(batch.keys)))
            clips, voices = zip(*enrolled, strict=True)
            enrolment = _padded(list(map(torch.from_numpy, clips)))
            batch = replace(batch, speaker=torch.stack(voices), enrolment=enrolment, enrolment_lengths=_lengths(clips))
        elif "speaker" in self._embedder.encoders:
            batch = replace(batch, speaker=torch.stack(self._embed("speaker", batch.noisy, batch.lengths)))
        return self._with_contrasts(batch, self._voices.negatives(batch)) if self._voices and batch.metadata else batch

    def _enrolled(self, batch: Batch, row: int, microphone_probability: float) -> tuple[np.ndarray, Tensor]:
        """The enrolment at the sample's speed, at which the speaker has another voice, and its embedding."""
        assert batch.metadata and batch.enrolment_speaker is not None
        assert batch.enrolment is not None and batch.enrolment_lengths is not None
        stored, speed = batch.enrolment_speaker[row], batch.metadata[row].get("speed", 1)
        clip = batch.enrolment[row, : batch.enrolment_lengths[row]].numpy()
        # A clip has one microphone at each speed, so that its embedding can be remembered.
        rng = QuickRng(seed := digest(stored.numpy().tobytes().hex(), speed))
        if not (is_mismatched := rng.random() < microphone_probability) and speed == 1:
            return clip, stored
        clip = change_speed(clip, speed, length_at(len(clip), speed))
        if is_mismatched:
            clip = other_microphone(clip, self._sample_rate, rng)
        with self._lock:
            if (name := (seed, is_mismatched)) not in self._played:
                # Alone, since its rounding must not depend on what is remembered.
                self._played[name] = torch.from_numpy(self._embedder.embed("speaker", [clip], self._sample_rate)[0])
                if len(self._played) > MOST_ENROLMENTS_KEPT:
                    self._played.popitem(last=False)
            return clip, self._played[name]

    def _with_contrasts(self, batch: Batch, mates: Sequence[list[int]]) -> Batch:
        assert batch.speaker is not None and batch.clean is not None
        targets, used = torch.zeros_like(batch.speaker), [row for row, rows in enumerate(mates) if rows]
        if used:
            targets[used] = torch.stack(self._embed("speaker", batch.clean[used], batch.lengths[used]))
        counts = _lengths(mates)
        return replace(
            batch,
            positives=targets[:, None],
            positives_lengths=counts.clamp_max(1),
            negatives=_padded([targets[rows] for rows in mates]) if used else targets[:, None],
            negatives_lengths=counts,
        )

    def _embed(self, kind: str, audio: Tensor | None, lengths: Tensor) -> list[Tensor]:
        assert audio is not None
        clips = [padded[:length].numpy() for padded, length in zip(audio, lengths.tolist(), strict=True)]
        with self._lock:
            return list(map(torch.from_numpy, self._embedder.embed(kind, clips, self._sample_rate)))


def _padded(rows: list[Tensor]) -> Tensor:
    return pad_sequence(rows, batch_first=True)


def _lengths(rows: Sequence[Sized]) -> Tensor:
    return torch.tensor(list(map(len, rows)))
