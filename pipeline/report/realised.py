"""What the samples turned out to be, against what the recipe asked."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from ...manifests.duplicates.joins import MergedGroups
from ...recipes.fields import Choices, Distribution, values_of
from ..dataset.records.description import RecordedMix, RecordedRecipe
from .charts import COLOURS, ranked_uses, stacked_histogram
from .contents import Groups
from .pages import Table

MOST_BINS = 40


@dataclass(frozen=True)
class SampleSet:
    """The mixed samples of a split, or its provided pairs."""

    name: str
    colour: str
    rows: pa.Table
    mix: RecordedMix | None  # None for provided pairs, which the recipe does not shape.

    def values(self, column: str) -> np.ndarray:
        return self.rows[column].drop_null().to_numpy()


@dataclass(frozen=True)
class Panel:
    chart: Markup
    table: Table


def parts_of(splits: Mapping[str, pa.Table], recipe: RecordedRecipe) -> list[SampleSet]:
    """Mixed parts first, so that their stack is the one to hold against the recipe's line."""
    pairs = pa.array([source.name for source in recipe.sources if source.role == "pairs"], pa.string())
    mixed, provided = [], []
    for name, rows in splits.items():
        colour, is_provided = rows["colour"][0].as_py(), pc.is_in(rows["source"], pairs)
        count = pc.sum(is_provided).as_py()
        if count == 0:
            mixed.append(SampleSet(name, colour, rows, recipe.mix_of(name)))
        elif count == len(rows):
            provided.append(SampleSet(name, colour, rows, None))
        else:
            mixed.append(SampleSet(name, colour, rows.filter(pc.invert(is_provided)), recipe.mix_of(name)))
            provided.append(SampleSet(f"{name} (pairs)", colour, rows.filter(is_provided), None))
    return mixed + provided


def drawn(parts: Sequence[SampleSet], column: str, x_label: str) -> Panel | None:
    """Of a column that the key of the same name in `mix` draws."""
    asked = [(getattr(part.mix, column), len(part.values(column))) for part in parts if part.mix]
    edges = _edges(parts, column, [value for distribution, _ in asked for value in values_of(distribution)])
    if edges is None:
        return None
    expected = (
        np.sum([count * _shares(distribution, edges) for distribution, count in asked], axis=0) if asked else None
    )
    chart = stacked_histogram(_series(parts, column), edges, x_label, expected)
    return Panel(chart, _ranges(parts, column, lambda mix: describe(getattr(mix, column)), 1))


def durations(parts: Sequence[SampleSet]) -> Panel | None:
    def bounds(mix: RecordedMix) -> tuple[float, float]:
        return mix.min_seconds / max(values_of(mix.speed)), mix.max_seconds / min(values_of(mix.speed))

    limits = sorted({limit for part in parts if part.mix for limit in bounds(part.mix)})
    if (edges := _edges(parts, "duration_s", limits)) is None:
        return None
    chart = stacked_histogram(_series(parts, "duration_s"), edges, "Duration (s)", limits=limits[:MOST_BINS])
    return Panel(chart, _ranges(parts, "duration_s", lambda mix: describe(bounds(mix)), 1))


def reverberation(parts: Sequence[SampleSet], recipe: RecordedRecipe) -> Panel | None:
    """Only simulated rooms have an RT60 in the recipe."""
    limits = sorted({limit for source in recipe.sources if source.corpus == "shoebox" for limit in source.rt60_s})
    if (edges := _edges(parts, "rt60_s", limits)) is None:
        return None
    rows = []
    for part in parts:
        if part.mix:
            values = part.values("rt60_s")
            shares = (
                f"{part.mix.reverb_probability * _noisy_share(part.mix):.0%}",
                f"{len(values) / len(part.rows):.0%}",
            )
            rows.append([part.name, *shares, *_spread(values, 2)])
    chart = stacked_histogram(_series(parts, "rt60_s"), edges, "RT60 (s)", limits=limits[:MOST_BINS])
    return Panel(chart, Table(["Split", "Recipe", "In a room", "Min", "Median", "Max"], rows))


def is_varied(mix: RecordedMix) -> bool:
    """Only then is the index sure to have the columns that `variety` reads."""
    return _noisy_share(mix) < 1 or mix.babble_probability > 0 or set(values_of(mix.speed)) != {1}


def variety(parts: Sequence[SampleSet]) -> Table | None:
    """The shares of each split that are clean, noise alone and babble, beside the recipe's, and its speeds."""
    mixed = [(part, part.mix) for part in parts if part.mix]
    if not any(is_varied(mix) for _, mix in mixed):
        return None
    rows = []
    for part, mix in mixed:
        kinds, speeds = part.rows["mixture"].to_numpy(), part.values("speed")
        has_babble = pc.list_value_length(part.rows["babble_speakers"]).to_numpy() > 0
        shares = (
            (kinds == "clean", mix.clean_probability),
            (kinds == "noise_only", mix.noise_only_probability),
            (has_babble, mix.babble_probability * _noisy_share(mix)),
        )
        speed = f"{describe((speeds.min(), speeds.max()))} ({describe(mix.speed)})"
        rows.append([part.name, *(f"{is_of_kind.mean():.0%} ({asked:.0%})" for is_of_kind, asked in shares), speed])
    return Table(["Split", "Clean", "Noise only", "Babble", "Speed"], rows)


def talkers(parts: Sequence[SampleSet], recipe: RecordedRecipe) -> Table | None:
    """The shares of each split that have a talker, lack their speaker and have an enrolment, beside the recipe's."""
    if not is_personal(recipe):
        return None
    rows = []
    for part, mix in ((part, part.mix) for part in parts if part.mix):
        asked, levels = mix.talker_probability * _noisy_share(mix), part.values("talker_db")
        shares, seconds = (values[values > 0] for values in map(part.values, ("talker_share", "enrolment_s")))
        rows.append(
            [
                part.name,
                f"{len(shares) / len(part.rows):.0%} ({asked:.0%})",
                f"{(len(shares) - len(levels)) / len(part.rows):.0%} ({asked * mix.absent_probability:.0%})",
                f"{describe((levels.min(), levels.max()))} ({describe(mix.talker_db)})" if len(levels) else None,
                f"{shares.mean():.0%}" if len(shares) else None,
                f"{len(seconds) / len(part.rows):.0%}",
                f"{seconds.mean():.1f}" if len(seconds) else None,
            ]
        )
    return Table(["Split", "Talker", "Speaker absent", "Level (dB)", "Speaks for", "Enrolled", "Enrolment (s)"], rows)


def is_personal(recipe: RecordedRecipe) -> bool:
    """Only then is the index sure to have the columns that `talkers` reads."""
    mixes = recipe.mix, *recipe.splits.mix.values()
    return bool(recipe.groups.enrolment_seconds or any(mix.talker_probability for mix in mixes))


def _noisy_share(mix: RecordedMix) -> float:
    return max(1 - mix.clean_probability - mix.noise_only_probability, 0)


def distortions(parts: Sequence[SampleSet]) -> Table | None:
    """The share of each split's inputs that has each kind, and the recipe's probability of it."""
    asked = [(part, part.mix.distortions.probabilities if part.mix.distortions else {}) for part in parts if part.mix]
    if not (kinds := list(dict.fromkeys(kind for _, chosen in asked for kind in chosen))):
        return None
    rows = []
    for part, chosen in asked:
        applied, total = part.rows["distortions"], len(part.rows)
        counts = Counter(kind for kinds_of_sample in applied.to_pylist() for kind in set(kinds_of_sample))
        shares = [f"{counts[kind] / total:.0%} ({chosen.get(kind, 0):.0%})" for kind in kinds]
        rows.append([part.name, *shares, f"{np.mean(pc.list_value_length(applied).to_numpy() == 0):.0%}"])
    labels = (kind if ":" in kind else kind.replace("_", " ").capitalize() for kind in kinds)
    return Table(["Split", *labels, "None"], rows)


def noises_per_sample(parts: Sequence[SampleSet]) -> Table | None:
    mixed = [(part, part.mix.noises) for part in parts if part.mix]
    if all(max(values_of(asked)) == 1 for _, asked in mixed):
        return None
    rows = []
    for part, asked in mixed:
        counts = pc.list_value_length(part.rows["noise_groups"]).to_numpy()
        if len(counts := counts[counts > 0]):  # Clean samples and babble draw none.
            rows.append([part.name, describe(asked), int(counts.min()), f"{counts.mean():.2f}", int(counts.max())])
    return Table(["Noises in a sample", "Recipe", "Min", "Mean", "Max"], rows, 2)


def noise_use(splits: Mapping[str, pa.Table], groups: Groups, merged: MergedGroups) -> Panel | None:
    """Counts a split's noises that were never drawn too. Joined groups are drawn as one, and so count as one."""
    series, rows = [], []
    for name, in_split in splits.items():
        uses = Counter({merged(group): 0 for group in groups["noise", name]})
        for group, count in _count_items(in_split["noise_groups"]).items():
            uses[merged(group)] += count
        if not uses.total():
            continue
        counts = np.sort(list(uses.values()))
        series.append((in_split["colour"][0].as_py(), counts))
        # A sample repeats a noise only once it has them all, so each is a coin toss for any one noise.
        chances = pc.list_value_length(in_split["noise_groups"]).to_numpy() % len(counts) / len(counts)
        by_chance = np.sqrt(np.sum(chances * (1 - chances))) / counts.mean()
        spreads = f"{counts.std() / counts.mean():.0%}", f"{by_chance:.0%}"
        most_used = min(uses, key=lambda group: (-uses[group], group))
        rows.append([name, most_used, len(counts), int(np.sum(counts == 0)), *_spread(counts, 0), *spreads])
    headings = ["Split", "Most used", "Noises", "Unused", "Min uses", "Median", "Max", "Spread", "By chance"]
    return Panel(ranked_uses(series[: len(COLOURS)]), Table(headings, rows, 2)) if rows else None


def describe(distribution: Distribution) -> str:
    values = sorted(set(values_of(distribution)))
    return (", " if isinstance(distribution, Choices) else " to ").join(f"{value:g}" for value in values)


def _count_items(lists: pa.ChunkedArray) -> Counter[str]:
    value_counts = pc.value_counts(pc.list_flatten(lists))
    return Counter(
        dict(zip(value_counts.field("values").to_pylist(), value_counts.field("counts").to_pylist(), strict=True))
    )


def _shares(distribution: Distribution, edges: np.ndarray) -> np.ndarray:
    """The probability of each bin."""
    values = values_of(distribution)
    if isinstance(distribution, Choices) or values[0] == values[1]:
        return np.histogram(values, edges)[0] / len(values)
    return np.diff(edges.clip(values[0], values[1])) / (values[1] - values[0])


def _edges(parts: Sequence[SampleSet], column: str, asked: Sequence[float]) -> np.ndarray | None:
    values = np.concatenate([part.values(column) for part in parts])
    return _bin_edges(np.concatenate([values, asked])) if len(values) else None


def _bin_edges(values: np.ndarray) -> np.ndarray:
    low, high = float(values.min()), float(values.max())
    margin = 0 if high - low > 1e-4 else 0.5
    return np.linspace(low - margin, high + margin, 1 + int(np.clip(np.sqrt(len(values)), 10, MOST_BINS)))


def _series(parts: Sequence[SampleSet], column: str) -> list[tuple[str, np.ndarray]]:
    """One for each colour, however many splits there are."""
    colours = [part.colour if part.mix else f"{part.colour}80" for part in parts]
    return [
        (
            colour,
            np.concatenate(
                [part.values(column) for part, part_colour in zip(parts, colours, strict=True) if part_colour == colour]
            ),
        )
        for colour in dict.fromkeys(colours)
    ]


def _ranges(parts: Sequence[SampleSet], column: str, asked: Callable[[RecordedMix], str], digits: int) -> Table:
    rows = [
        [part.name, asked(part.mix) if part.mix else "provided", *_spread(part.values(column), digits)]
        for part in parts
    ]
    return Table(["Split", "Recipe", "Min", "Median", "Max"], rows, 2)


def _spread(values: np.ndarray, digits: int) -> list[str | None]:
    return [f"{value:z,.{digits}f}" for value in np.quantile(values, [0, 0.5, 1])] if len(values) else [None] * 3
