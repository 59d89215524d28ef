"""Leaves out the targets that are not clean speech, by the scan's measures, and accounts for each."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...common.errors import UserError
from ...recipes.quality import Quality
from ..clips import Clip
from ..recordings import SourceRecording
from .noises import part_from_speech
from .records import Curation, Judged, RuleTotals, SpeakerLoss

NUM_BINS = 40
SPEECH_IN_NOISE = "speech_in_noise"


class Rule(NamedTuple):
    key: str  # Of `quality`.
    measure: str
    usual: tuple[float, float]  # The range to plot.

    def breaks(self, value: float, limit: float) -> bool:
        return value < limit if self.key.startswith("min_") else value > limit


# By reason. A segment that breaks several is named under the first.
RULES = {
    "not_speech": Rule("min_speech_share", "speech_share", (0, 1)),
    "clipped": Rule("max_clipped_share", "clipped_share", (0, 0.005)),
    "noisy": Rule("min_snr_db", "estimated_snr_db", (-20, 40)),
    "second_talker": Rule("max_overlap_share", "overlap_share", (0, 1)),
    "reverberant": Rule("min_c50_db", "c50_db", (-5, 30)),
    "narrow_band": Rule("min_bandwidth_share", "bandwidth_share", (0, 1)),
    "low_dnsmos": Rule("min_dnsmos", "dnsmos_ovrl", (1, 5)),
}


@dataclass(frozen=True)
class Screening:
    clips: list[SourceRecording]  # Those of which something is left.
    noises: list[SourceRecording]  # Whole, or the pieces between their speech.
    left_out: dict[str, list[str]] = field(default_factory=dict)  # Names by reason.
    curation: Curation | None = None
    borderline: dict[str, Clip] = field(default_factory=dict)  # The targets nearest to each limit, by their labels.


def _limits(quality: Quality) -> dict[str, float]:
    return {reason: limit for reason, rule in RULES.items() if (limit := getattr(quality, rule.key)) is not None}


def _value(rule: Rule, measures: Mapping[str, float], sample_rate: int) -> float:
    if rule.measure == "bandwidth_share":
        return round(min(2 * measures["bandwidth_hz"] / sample_rate, 1), 4)
    return measures[rule.measure]


def broken_rules(measures: Mapping[str, float], sample_rate: int, quality: Quality) -> list[str]:
    """`sample_rate` is the lower of the file's and the dataset's."""
    limits = _limits(quality).items()
    return [why for why, limit in limits if RULES[why].breaks(_value(RULES[why], measures, sample_rate), limit)]


def target_of(segment: Clip) -> Clip:
    return segment.reference or segment


def _judged_rate(segment: Clip) -> int:
    info = target_of(segment).scanned.info
    return min(segment.sample_rate, info.encoded_rate or info.sample_rate)


def drop(clip: SourceRecording, segments: Collection[Clip]) -> SourceRecording | None:
    """Without these of its segments, or None if it then has none."""
    if not segments:
        return clip
    left = replace(clip, dropped=(*clip.dropped, *map(clip.span_of, segments)))
    return left if any(map(left.spans, range(len(left.cuts) or 1))) else None


def name_of(segment: Clip, clip: SourceRecording) -> str:
    """With its place in the file, unless it is the whole clip."""
    return clip.name if segment.num_samples == clip.num_samples else segment.name_with_times


def screen(speech: Iterable[SourceRecording], noises: Sequence[SourceRecording], quality: Quality | None) -> Screening:
    if quality is None:
        return Screening(list(speech), list(noises))
    kept, judged, left_out = [], [], defaultdict(list)
    taken_samples: dict[str, Counter[str]] = defaultdict(Counter)
    for clip in speech:
        is_exempt = not clip.measured_spans or (clip.pair and clip.pair.test_set)
        taken = []
        for segment in [] if is_exempt else clip.all_segments():
            judged.append(segment)
            if reasons := broken_rules(segment.measures, _judged_rate(segment), quality):
                taken.append(segment)
                left_out[reasons[0]].append(name_of(segment, clip))
                taken_samples[clip.source][reasons[0]] += segment.num_samples
        if left := drop(clip, taken):
            kept.append(left)
    _check_share(judged, taken_samples, left_out, quality)
    totals = {reason: _totals(RULES[reason], limit, judged) for reason, limit in _limits(quality).items()}
    pieces = [(clip, part_from_speech(clip)) for clip in noises]
    spoken = [(piece, clip) for clip, parted in pieces for piece in parted.speech if not quality.keep_speech_in_noise]
    if spoken:
        left_out[SPEECH_IN_NOISE] = [name_of(piece, clip) for piece, clip in spoken]
        _check_noise_share(noises, [piece for piece, _ in spoken], quality)
        noises = [piece for _, parted in pieces for piece in parted.noise]
    curation = Curation(
        segments=len(judged),
        rules={reason: rule_totals for reason, (rule_totals, _) in totals.items()},
        noises_with_speech=tuple(sorted(clip.name for clip, parted in pieces if parted.speech)),
        noise_seconds_left_out=round(sum(piece.duration_s for piece, _ in spoken), 3),
    )
    borderline = {label: clip for _, nearest in totals.values() for label, clip in nearest.items()}
    return Screening(kept, list(noises), dict(left_out), curation, borderline)


def with_speaker_losses(screening: Screening, speech: Iterable[SourceRecording]) -> Screening:
    """Names those who lost most of their `speech`, which is as it was before any screen."""
    if not screening.curation:
        return screening
    reasons = {name: reason for reason, names in screening.left_out.items() for name in names}
    seconds: dict[str, float] = defaultdict(float)
    taken: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for clip in speech if reasons else ():
        for segment in clip.all_segments():
            seconds[clip.group] += segment.duration_s
            if reason := reasons.get(name_of(segment, clip)):
                taken[clip.group][reason] += segment.duration_s
    losses = {
        group: SpeakerLoss(
            seconds=round(seconds[group], 3),
            seconds_left=abs(round(seconds[group] - sum(by_reason.values()), 3)),
            reason=max(by_reason, key=by_reason.__getitem__),
        )
        for group, by_reason in sorted(taken.items())
        if sum(by_reason.values()) > seconds[group] / 2
    }
    return replace(screening, curation=screening.curation.model_copy(update={"speakers": losses}))


def _check_noise_share(noises: Sequence[Clip], speech: Sequence[Clip], quality: Quality) -> None:
    for source in sorted({piece.source for piece in speech}):
        taken, whole = ([clip for clip in clips if clip.source == source] for clips in (speech, noises))
        share = sum(clip.num_samples for clip in taken) / sum(clip.num_samples for clip in whole)
        if share > quality.max_screened_share or share == 1:
            raise UserError(
                f"The screen would leave out {share:.0%} of source {source} as clear speech, such as {taken[0].name}. "
                "To mix it as noise all the same, set quality.keep_speech_in_noise to true. To build from the rest, "
                f"raise quality.max_screened_share ({quality.max_screened_share:g})."
            )


def _check_share(
    judged: Sequence[Clip], taken: Mapping[str, Counter[str]], names: Mapping[str, Sequence[str]], quality: Quality
) -> None:
    """`taken` has the number of samples, by source and reason."""
    for source, by_reason in taken.items():
        share = by_reason.total() / sum(segment.num_samples for segment in judged if segment.source == source)
        if share > quality.max_screened_share or share == 1:
            causes = "".join(
                f"\n  {share * count / by_reason.total():.0%} {reason}, such as "
                f"{next(name for name in names[reason] if name.startswith(f'{source}/'))}: "
                f"quality.{RULES[reason].key} is {getattr(quality, RULES[reason].key):g}"
                for reason, count in by_reason.most_common()
            )
            raise UserError(
                f"The screen would leave out {share:.0%} of source {source}. Change the limit below or set it to null, "
                f"raise quality.max_screened_share ({quality.max_screened_share:g}) to build from the rest, or turn "
                f"the screen off with `quality: null`.{causes}"
            )


def _totals(rule: Rule, limit: float, judged: Sequence[Clip]) -> tuple[RuleTotals, dict[str, Clip]]:
    values = np.array([_value(rule, segment.measures, _judged_rate(segment)) for segment in judged])
    is_taken = np.array([rule.breaks(value, limit) for value in values], bool)
    kept, taken = (
        int(numbers[np.abs(values[numbers] - limit).argmin()]) if len(numbers) else None
        for numbers in (np.flatnonzero(~is_taken), np.flatnonzero(is_taken))
    )

    nearest = {}

    def record(number: int | None) -> Judged | None:
        if number is None:
            return None
        segment = judged[number]
        example = Judged(name=segment.name, start_s=segment.start / segment.sample_rate, value=values[number])
        nearest[example.label] = target_of(segment)
        return example

    edges = np.linspace(min(rule.usual[0], limit), max(rule.usual[1], limit), NUM_BINS + 1).round(6)
    totals = RuleTotals(
        key=rule.key,
        measure=rule.measure,
        limit=limit,
        segments=int(is_taken.sum()),
        seconds=round(sum(judged[number].duration_s for number in np.flatnonzero(is_taken).tolist()), 3),
        edges=edges.tolist(),
        counts=np.histogram(values.clip(edges[0], edges[-1]), edges)[0].tolist(),
        nearest_kept=record(kept),
        nearest_taken=record(taken),
    )
    return totals, nearest
