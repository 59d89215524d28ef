"""What an evaluation says beside its scores: notes, examples, and how it was made."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ....recipes.seeding import digest
from ..inputs.clips import NOISE_ONLY, Folders, ScoredClip, Splits
from ..measuring.sounds import RATE, read_as_it_is
from ..results import CLEAN, FEW_SPEAKERS, UNPROCESSED, Example, Results
from ..systems.outputs import Contestant


def reading_notes(
    entries: Sequence[Contestant], clips: Sequence[ScoredClip], source: Splits | Folders
) -> Iterator[str]:
    names = [entry.name for entry in entries]
    speakers = len({clip.speaker for clip in clips if clip.mixture != NOISE_ONLY})
    for entry in entries:
        if entry.delay:
            seed = f" ({entry.source})" * (names.count(entry.name) > 1)
            offset = f"{round(1000 * abs(entry.delay) / RATE, 2):g} ms {'late' if entry.delay > 0 else 'early'}"
            yield f"{entry.name}{seed} is {offset}. That constant delay was removed before scoring."
    if UNPROCESSED not in names:
        yield "There is no row for the unprocessed input. Give --noisy for one."
    if seeds := [f"{name} {names.count(name)}" for name in dict.fromkeys(names) if names.count(name) > 1]:
        yield f"± is the standard deviation over seeds ({', '.join(seeds)})."
    if len(set(names)) == 1:
        return
    if isinstance(source, Folders) and source.speaker_pattern is None:
        yield (
            f"The file names suggest {speakers:,} speaker(s), such as {clips[0].speaker}, and intervals resample "
            "those. If that is wrong, give --speaker-pattern."
        )
    if 0 < speakers < FEW_SPEAKERS:
        yield f"With {speakers} speaker(s), the intervals say little about other speakers."


def choose_examples(entries: Sequence[Contestant], clips: Sequence[ScoredClip], seed: int) -> Iterator[Example]:
    """By chance and never by score, with references first. Every version of each can be read."""
    for number, clip in sorted(enumerate(clips), key=lambda own: (not own[1].clean, digest(seed, own[1].name))):
        audio = {CLEAN: clip.clean} if clip.clean else {}
        for entry in entries:
            audio.setdefault(entry.name, entry.files[number])
        if any(read_as_it_is(path) is None for path in audio.values()):
            continue
        snr = None if clip.snr_db is None else f"SNR {clip.snr_db:z.0f} dB"
        facts = (clip.split, clip.speaker, snr, clip.is_reverberant and "reverberant", f"{clip.seconds:.1f} s")
        yield Example(clip.name, ", ".join(fact for fact in facts if fact and fact != clip.name), audio)


def describe(results: Results, entries: Sequence[Contestant], source: Splits | Folders, seed: int) -> dict[str, Any]:
    systems = [
        {"name": entry.name, "source": entry.source, "audio": entry.files[0].parent}
        | {"delay_ms": 1000 * entry.delay / RATE}
        | ({"weights_sha256": entry.run.sha256, "sampling": asdict(entry.run.sampling)} if entry.run else {})
        for entry in entries
    ]
    return {
        "scored_on": asdict(source) | ({"names": source.chosen} if isinstance(source, Splits) else {}),
        "files": results.num_files,
        "seed": seed,
        "models": results.models,
        "systems": systems,
        "notes": results.notes,
    }
