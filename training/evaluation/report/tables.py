"""The summary as tables: of strings, in Markdown and in LaTeX."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from ..metrics import METRICS
from ..results import Difference, Failure, Mean, Results

LATEX_SYMBOLS = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$",
    "↑": r"$\uparrow$", "↓": r"$\downarrow$",
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
}  # fmt: skip


def metric_headings(results: Results, subsets: Collection[str]) -> list[str]:
    """Each has two lines: the title with an arrow to what is better, and the rates at which it was taken there."""
    headings = []
    for name in results.metrics:
        metric, rates = METRICS.find(name), _rates(results, name, subsets)
        headings.append(
            f"{metric.title} {'↑' if metric.higher_is_better else '↓'}\n{metric.name_rates(rates) if rates else '-'}"
        )
    return headings


def table(
    results: Results,
    subset: str = "all",
    escape: Callable[[str], str] = str,
    bold: Callable[[str], str] = str,
    with_intervals: bool = False,
) -> tuple[list[str], list[list[str]]]:
    """Headings and rows. The last row counts the files behind each column. `bold` marks a column's best."""
    means = {(mean.system, mean.metric): mean for mean in results.summary if mean.subset == subset}
    columns = [[*map(escape, results.systems), "files"]]
    for metric in results.metrics:
        column_means = [means[system, metric] for system in results.systems]
        values = [mean.mean for mean in column_means if mean.mean is not None]
        best = (max if METRICS.find(metric).higher_is_better else min)(values) if len(values) > 1 else math.nan
        cells = [(bold if mean.mean == best else str)(escape(_cell(mean))) for mean in column_means]
        if with_intervals:
            cells = [cell + _interval(mean, "\n") for cell, mean in zip(cells, column_means, strict=True)]
        columns.append([*cells, f"{column_means[0].n:,}"])
    headings = ["System", *map(escape, metric_headings(results, [subset]))]
    return headings, [list(row) for row in zip(*columns, strict=True)]


def gains_table(results: Results) -> tuple[list[str], list[list[str]]]:
    """Each system less the first, over all files. A row for each system and metric."""
    rows, headings = [], dict(zip(results.metrics, metric_headings(results, ["all"]), strict=True))
    for (system, metric), gain in _gains(results).items():
        style = f"+.{METRICS.find(metric).decimals}f"
        interval = "-" if gain.low is None else f"{gain.low:{style}} to {gain.high:{style}}"
        rows.append([system, headings[metric], f"{gain.difference:{style}}", interval, f"{gain.speakers:,}"])
    rows.sort(key=lambda row: results.systems.index(row[0]))
    return ["System", "Metric", "Difference", "95% interval", "Speakers"], rows


def wide_gains_table(results: Results) -> tuple[list[str], list[list[str]]]:
    """The same with a row for each system, and with none unless there are intervals."""
    cells = {
        key: f"{gain.difference:+z.{METRICS.find(gain.metric).decimals}f}" + _interval(gain, "\n", "+")
        for key, gain in _gains(results).items()
    }
    systems = results.systems[1:] if any(gain.low is not None for gain in _gains(results).values()) else []
    rows = [[system, *(cells.get((system, metric), "-") for metric in results.metrics)] for system in systems]
    return [f"Against\n{results.systems[0]}", *metric_headings(results, ["all"])], rows


def breakdown_table(results: Results, column: str) -> tuple[list[str], list[list[str]]]:
    """A row for each of the column's values and each system: the means, with their intervals."""
    means = {(mean.subset, mean.system, mean.metric): mean for mean in results.summary}
    subsets = [subset for subset in results.subsets if subset.startswith(f"{column}=")]
    rates = {metric: _rates(results, metric, set(subsets)) for metric in results.metrics}
    rows = []
    for subset in subsets:
        for system in results.systems:
            row_means = [means[subset, system, metric] for metric in results.metrics]
            files = f"{max(mean.n for mean in row_means):,}"
            cells = [_breakdown_cell(mean, rates[mean.metric]) for mean in row_means]
            rows.append([subset.removeprefix(f"{column}="), system, files, *cells])
    return [column, "System", "Files", *metric_headings(results, set(subsets))], rows


def _breakdown_cell(mean: Mean, column_rates: set[int]) -> str:
    if mean.mean is None:
        return "-"
    metric = METRICS.find(mean.metric)
    rates = "" if set(mean.sample_rates) == column_rates else f" at {metric.name_rates(mean.sample_rates)}"
    return f"{mean.mean:z.{metric.decimals}f}{_interval(mean, ' ')}{rates}"


def _interval(estimate: Mean | Difference, gap: str, sign: str = "") -> str:
    style = f"{sign}z.{METRICS.find(estimate.metric).decimals}f"
    return "" if estimate.low is None else f"{gap}({estimate.low:{style}} to {estimate.high:{style}})"


def _gains(results: Results) -> dict[tuple[str, str], Difference]:
    against_first = (
        gain for gain in results.differences if (gain.subset, gain.baseline) == ("all", results.systems[0])
    )
    return {(gain.system, gain.metric): gain for gain in against_first}


def _rates(results: Results, metric: str, subsets: Collection[str]) -> set[int]:
    means = (mean for mean in results.summary if mean.metric == metric and mean.subset in subsets)
    return {rate for mean in means for rate in mean.sample_rates}


def remarks(results: Results) -> list[str]:
    """What must be read with the tables: the notes, the failures and the models."""
    lines = list(results.notes)
    for system in (*results.systems, None):
        failed_files = {(failure.metric, failure.file) for failure in results.failures if _blamed(failure) == system}
        failed = Counter(metric for metric, _ in failed_files)
        if counts := ", ".join(f"{metric} {failed[metric]:,}" for metric in results.metrics if metric in failed):
            if system is None:
                lines.append(f"Files on which no system could be scored are left out: {counts}. See failures.csv.")
            else:
                lines.append(f"{system} failed on files, which count as the worst score: {counts}. See failures.csv.")
    for model in dict.fromkeys(results.models.values()):
        titles = [METRICS.find(metric).title for metric, used in results.models.items() if used == model]
        lines.append(f"{', '.join(titles)}: {model}.")
    return lines


def markdown(results: Results) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)

    def draw(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        lines = [headings, ["---", *["---:"] * (len(headings) - 1)], *rows]
        return f"## {escape(title)}\n\n" + "".join(
            f"| {' | '.join(line)} |".replace("\n", " ") + "\n" for line in lines
        )

    parts = ["# Evaluation\n", "".join(f"- {escape(line)}\n" for line in remarks(results))]
    parts += (draw(subset, *table(results, subset, escape, "**{}**".format)) for subset in results.subsets)
    for column in results.by:
        headings, rows = breakdown_table(results, column)
        headings, *rows = (list(map(escape, row)) for row in (headings, *rows))
        parts.append(draw(f"By {column}, with 95% intervals", headings, rows))
    headings, rows = gains_table(results)
    if rows:
        parts.append(draw(f"Against {results.systems[0]}", headings, [list(map(escape, row)) for row in rows]))
    return "\n".join(parts)


def latex(results: Results) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(LATEX_SYMBOLS))

    lines = ["% Needs \\usepackage{booktabs}.", *(f"% {' '.join(line.split())}" for line in remarks(results))]
    for subset in results.subsets:
        headings, rows = table(results, subset, escape, "\\textbf{{{}}}".format)
        titles, rates = zip(*(heading.rpartition("\n")[::2] for heading in headings[1:]), strict=True)
        head, under, *body, counts = (" & ".join(row) + r" \\" for row in ([headings[0], *titles], ["", *rates], *rows))
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{Scores: {escape(subset)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * len(results.metrics)}}}", r"\toprule", head, under, r"\midrule", *body]
        lines += [r"\midrule", counts, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _blamed(failure: Failure) -> str | None:
    return None if failure.counted_as is None else failure.system


def _cell(mean: Mean) -> str:
    decimals = METRICS.find(mean.metric).decimals
    return " ± ".join(f"{value:.{decimals}f}" for value in (mean.mean, mean.std) if value is not None) or "-"
