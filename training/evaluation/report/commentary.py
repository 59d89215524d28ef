"""What an evaluation says beside its scores: notes, examples, and how it was made."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ....common.files import without_credentials
from ....common.seeding import digest
from ..inputs.clips import BY_RATE, NOISE_ONLY, Folders, ScoredClip, Splits
from ..measuring.sounds import RATE, read_as_it_is
from ..metrics import METRICS
from ..results import CLEAN, FEW_SPEAKERS, UNPROCESSED, Example, Results, in_khz
from ..systems.outputs import SystemOutput

HIGHEST_PLAYED_RATE = 48000


def reading_notes(
    outputs: Sequence[SystemOutput], clips: Sequence[ScoredClip], source: Splits | Folders
) -> Iterator[str]:
    names = [output.name for output in outputs]
    speakers = len({clip.speaker for clip in clips if clip.mixture != NOISE_ONLY})
    for output in outputs:
        if output.delay:
            seed = f" ({output.source})" * (names.count(output.name) > 1)
            offset = f"{round(1000 * abs(output.delay) / RATE, 2):g} ms {'late' if output.delay > 0 else 'early'}"
            yield f"{output.name}{seed} is {offset}. That constant delay was removed before scoring."
    if UNPROCESSED not in names:
        yield "There is no row for the unprocessed input. Give --noisy for one."
    if seeds := [f"{name} {names.count(name)}" for name in dict.fromkeys(names) if names.count(name) > 1]:
        yield f"± is the standard deviation over seeds ({', '.join(seeds)})."
    if len(rates := {clip.sample_rate for clip in clips if clip.seconds}) > 1:
        yield (
            f"The files have several rates ({in_khz(rates)}), and a mean pools the scores of those in its heading. "
            f"The table by {BY_RATE} has them apart."
        )
    if isinstance(source, Folders) and source.speaker_pattern is None:
        yield (
            f"For the intervals, speakers are guessed from the file names: {speakers:,}, such as {clips[0].speaker}. "
            "If that is wrong, give --speaker-pattern."
        )
    if 1 < speakers < FEW_SPEAKERS:
        yield f"With only {speakers} speakers, the intervals say little about other speakers."


def choose_examples(outputs: Sequence[SystemOutput], clips: Sequence[ScoredClip], seed: int) -> Iterator[Example]:
    """By chance and never by score, with references first. Every version of each can be read."""
    for number, clip in sorted(enumerate(clips), key=lambda pair: (not pair[1].clean, digest(seed, pair[1].name))):
        audio = {CLEAN: clip.clean} if clip.clean else {}
        for output in outputs:
            audio.setdefault(output.name, output.files[number])
        if any(read_as_it_is(path) is None for path in audio.values()):
            continue
        snr = None if clip.snr_db is None else f"SNR {clip.snr_db:z.0f} dB"
        facts = (clip.split, clip.speaker, snr, clip.is_reverberant and "reverberant", f"{clip.seconds:.1f} s")
        rate = min(clip.sample_rate, HIGHEST_PLAYED_RATE)
        description = ", ".join(fact for fact in (*facts, in_khz([rate])) if fact and fact != clip.name)
        yield Example(clip.name, description, audio, rate)


def describe(results: Results, outputs: Sequence[SystemOutput], source: Splits | Folders, seed: int) -> dict[str, Any]:
    systems = [
        {"name": output.name, "source": output.source, "audio": output.files[0].parent}
        | {"delay_ms": 1000 * output.delay / RATE}
        | ({"weights_sha256": output.run.sha256, "sampling": asdict(output.run.sampling)} if output.run else {})
        for output in outputs
    ]
    scored_on = asdict(source)
    if isinstance(source, Splits):
        scored_on |= {"data": without_credentials(source.data), "names": source.chosen}
    return {
        "scored_on": scored_on,
        "files": results.num_files,
        "seed": seed,
        "models": results.models,
        "metrics": {
            name: {
                "higher_is_better": METRICS.find(name).higher_is_better,
                "sample_rates": sorted(
                    {rate for mean in results.summary if mean.metric == name for rate in mean.sample_rates}
                ),
            }
            for name in results.metrics
        },
        "systems": systems,
        "notes": results.notes,
        "summary": list(map(asdict, results.summary)),
    }
