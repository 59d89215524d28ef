"""An evaluation's report.html: the tables and figures, with the systems side by side to listen to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from markupsafe import Markup

from ....common.files import Location, address_of
from ....manifests.audio.reading import read_part
from ....pipeline.dataset.folder import REPORT
from ....pipeline.report.pages import MOST_ROWS, Player, Table, data_url, excerpt_length, make_players, render_page
from ..metrics import METRICS
from ..results import CLEAN, FEW_SPEAKERS, Difference, Example, Results
from .folder import SCORES, write_result
from .tables import breakdown_table, metric_headings, remarks, table

TEMPLATE = Path(__file__).parent / "templates" / "evaluation.html.j2"
MOST_SUBSETS, MOST_BASELINES = 24, 12
MOST_VERSIONS, MOST_PLAYERS = 18, 36  # Of one file; on the page.
MOST_FIGURE_BYTES = 2_000_000
GAIN = Markup('<span class="gain {}">{}<small>{}</small></span>')

Differences = Mapping[tuple[str, str, str, str], Difference]  # By subset, baseline, system and metric.


@dataclass(frozen=True)
class Rendition:
    """Of one file."""

    player: Player
    scores: list[str]
    transcript: str | None


def write_page(results: Results) -> Location:
    """Reads the audio, the figures and scores.parquet, so they must be written first."""
    differences = {(gain.subset, gain.baseline, gain.system, gain.metric): gain for gain in results.differences}
    versions = min(MOST_VERSIONS, max((len(example.audio) for example in results.examples), default=1))
    page = render_page(
        TEMPLATE,
        results=results,
        remarks=remarks(results),
        subsets={
            name: (_scores(results, name), _gains(results, differences, name, results.systems[0]))
            for name in results.subsets[:MOST_SUBSETS]
        },
        breakdowns={column: _breakdown(results, column) for column in results.by[:MOST_SUBSETS]},
        baselines={name: _gains(results, differences, "all", name) for name in results.systems[1:-1][:MOST_BASELINES]},
        failures=_failures(results),
        figures={
            name: data_url("image/png", path.read_bytes()) if path.stat().st_size <= MOST_FIGURE_BYTES else None
            for name, path in results.figures.items()
        },
        examples=[
            (example, _versions(example, results.folder)) for example in results.examples[: MOST_PLAYERS // versions]
        ],
        marked_speakers=FEW_SPEAKERS,
    )
    return write_result(results.folder / REPORT, page)


def _headings(results: Results, subset: str) -> list[str]:
    return ["System", *map(_in_lines, metric_headings(results, [subset]))]


def _in_lines(heading: str) -> Markup:
    return Markup(" <br>").join(heading.split("\n"))


def _breakdown(results: Results, column: str) -> Table:
    headings, rows = breakdown_table(results, column)
    return Table(list(map(_in_lines, headings)), rows, 2)


def _scores(results: Results, subset: str) -> Table:
    *rows, counts = table(results, subset, bold=Markup("<b>{}</b>").format)[1]
    shown = rows[: MOST_ROWS - 1]
    counts = [Markup('<span class="note">{}</span>').format(cell) for cell in counts]
    return Table(_headings(results, subset), [*shown, counts], unlisted=len(rows) - len(shown))


def _gains(results: Results, differences: Differences, subset: str, baseline: str) -> Table:
    rows = [
        [system, *(_gain(differences.get((subset, baseline, system, metric))) for metric in results.metrics)]
        for system in results.systems[results.systems.index(baseline) + 1 :]
    ]
    return Table(_headings(results, subset), rows)


def _gain(gain: Difference | None) -> Markup | None:
    if gain is None:
        return None
    metric = METRICS.find(gain.metric)
    style = f"+z.{metric.decimals}f"
    if gain.low is None or gain.high is None:
        return GAIN.format("", f"{gain.difference:{style}}", "one speaker")
    verdict = ""
    if gain.speakers >= FEW_SPEAKERS and not gain.low <= 0 <= gain.high:
        verdict = "better" if (gain.low > 0) == metric.higher_is_better else "worse"
    return GAIN.format(verdict, f"{gain.difference:{style}}", f"{gain.low:{style}} to {gain.high:{style}}")


def _failures(results: Results) -> Table:
    """One row for each file and reason, however many systems and metrics it stopped."""
    stopped: dict[tuple[str, str, str], tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    for failure in results.failures:
        effect = "left out" if failure.counted_as is None else "worst score"
        systems, metrics = stopped[failure.file, failure.reason, effect]
        systems[failure.system] = metrics[METRICS.find(failure.metric).title] = None
    rows = []
    for (file, reason, effect), (systems, metrics) in stopped.items():
        named = "all" if len(systems) == len(results.systems) > 1 else ", ".join(systems)
        rows.append([file, reason, named, ", ".join(metrics), effect])
    return Table(["File", "Reason", "Systems", "Metrics", "Counted as"], rows, 5)


def _versions(example: Example, folder: Location) -> Sequence[Rendition]:
    scores: dict[str, dict[str, str]] = defaultdict(dict)
    transcripts: dict[str, str | None] = {}
    file = pa.BufferReader((folder / SCORES).read_bytes())
    for row in pq.read_table(file, filters=[("file", "==", example.file)]).to_pylist():
        metric = METRICS.find(row["metric"])
        value = "unscored" if row["value"] is None else f"{row['value']:z.{metric.decimals}f}"
        value += " (failed)" * bool(row["failure"] and row["value"] is not None)
        scores[row["system"]].setdefault(metric.title, f"{metric.title} {value}")  # The first seed's, as the audio is.
        if metric.measure == "transcript":
            transcripts.setdefault(row["system"], row["transcript"])
            transcripts[CLEAN] = transcripts.get(CLEAN) or row["reference_text"]
    rate = example.sample_rate
    waveforms = [
        (name, read_part(address_of(path), None, 0, excerpt_length(rate), rate, is_speech=True)[0])
        for name, path in list(example.audio.items())[:MOST_VERSIONS]
    ]
    return [
        Rendition(player, list(scores[player.label].values()), transcripts.get(player.label))
        for player in make_players(waveforms, rate)
    ]
