"""The summary as tables: of strings, in Markdown and in LaTeX."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

from ..metrics import METRICS
from ..results import Failure, Mean, Results

LATEX_SYMBOLS = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$",
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
}  # fmt: skip


def table(
    results: Results, subset: str = "all", escape: Callable[[str], str] = str, bold: Callable[[str], str] = str
) -> tuple[list[str], list[list[str]]]:
    """Headings and rows. The last row counts the files behind each column. `bold` marks a column's best."""
    means = {(mean.system, mean.metric): mean for mean in results.summary if mean.subset == subset}
    columns = [[*map(escape, results.systems), "files"]]
    for metric in results.metrics:
        column_means = [means[system, metric] for system in results.systems]
        values = [mean.mean for mean in column_means if mean.mean is not None]
        best = (max if METRICS.find(metric).higher_is_better else min)(values) if len(values) > 1 else math.nan
        cells = [(bold if mean.mean == best else str)(escape(_cell(mean))) for mean in column_means]
        columns.append([*cells, f"{column_means[0].n:,}"])
    headings = ["System", *(METRICS.find(metric).title for metric in results.metrics)]
    return headings, [list(row) for row in zip(*columns, strict=True)]


def gains_table(results: Results) -> tuple[list[str], list[list[str]]]:
    """Each system less the first, over all files."""
    rows = []
    for gain in results.differences:
        if gain.subset == "all" and gain.baseline == results.systems[0]:
            metric = METRICS.find(gain.metric)
            style = f"+.{metric.decimals}f"
            interval = "-" if gain.low is None else f"{gain.low:{style}} to {gain.high:{style}}"
            rows.append([gain.system, metric.title, f"{gain.difference:{style}}", interval, f"{gain.speakers:,}"])
    rows.sort(key=lambda row: results.systems.index(row[0]))
    return ["System", "Metric", "Difference", "95% interval", "Speakers"], rows


def breakdown_table(results: Results, column: str) -> tuple[list[str], list[list[str]]]:
    """A row for each of the column's values and each system: the means, with their intervals."""
    means = {(mean.subset, mean.system, mean.metric): mean for mean in results.summary}
    rows = []
    for subset in results.subsets:
        for system in results.systems if subset.startswith(f"{column}=") else ():
            row_means = [means[subset, system, metric] for metric in results.metrics]
            files = f"{max(mean.n for mean in row_means):,}"
            rows.append([subset.removeprefix(f"{column}="), system, files, *map(_with_interval, row_means)])
    return [column, "System", "Files", *(METRICS.find(metric).title for metric in results.metrics)], rows


def _with_interval(mean: Mean) -> str:
    style = f"z.{METRICS.find(mean.metric).decimals}f"
    interval = "" if mean.low is None else f" ({mean.low:{style}} to {mean.high:{style}})"
    return "-" if mean.mean is None else f"{mean.mean:{style}}{interval}"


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
        return f"## {escape(title)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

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
        head, *body, counts = (" & ".join(row) + r" \\" for row in (headings, *rows))
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{Scores: {escape(subset)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * len(results.metrics)}}}", r"\toprule", head, r"\midrule", *body]
        lines += [r"\midrule", counts, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _blamed(failure: Failure) -> str | None:
    return None if failure.counted_as is None else failure.system


def _cell(mean: Mean) -> str:
    decimals = METRICS.find(mean.metric).decimals
    return " ± ".join(f"{value:.{decimals}f}" for value in (mean.mean, mean.std) if value is not None) or "-"
