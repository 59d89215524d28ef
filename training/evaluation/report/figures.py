"""The figures: one clip's spectrograms, system by system, and quality against solver steps."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....common.files import Location, address_of
from ....manifests.audio.reading import read_whole
from ....pipeline.report.charts import plain_style
from ....pipeline.report.spectrograms import draw_spectrogram, loudest_db
from ..results import Example, Results
from ..systems.naming import steps_series
from ..systems.outputs import SystemOutput
from .folder import SPECTROGRAMS, STEPS, write_result
from .tables import metric_headings

COLUMNS = 3


def draw_figures(results: Results, outputs: Sequence[SystemOutput]) -> dict[str, Location]:
    figures, samplings = {}, defaultdict(list)
    for name in (SPECTROGRAMS, STEPS):  # An earlier call's would not be of these systems.
        (results.folder / name).unlink(missing_ok=True)
    if results.examples:
        figures["spectrograms"] = results.folder / SPECTROGRAMS
        draw_spectrograms(results.examples[0], figures["spectrograms"])
    for output in outputs:
        if output.run:
            samplings[output.name].append((output.run.sha256, asdict(output.run.sampling)))
    if series := steps_series(samplings):
        figures["steps"] = results.folder / STEPS
        draw_steps(results, series, figures["steps"])
    return figures


@plain_style()
def draw_spectrograms(example: Example, path: Location) -> None:
    rate = example.sample_rate
    waveforms = {name: read_whole(address_of(file), rate, is_speech=True)[0] for name, file in example.audio.items()}
    top_db = loudest_db(list(waveforms.values()), rate)
    figure, panels = _panels(len(waveforms))
    for axes, (name, waveform) in zip(panels, waveforms.items(), strict=True):
        image = draw_spectrogram(axes, waveform, rate, top_db)
        axes.grid(False)
        axes.set_title(name, parse_math=False)
        axes.set(xlabel="Time (s)", ylabel="Frequency (kHz)")
    figure.colorbar(image, ax=panels, label="dB", aspect=30)
    figure.suptitle(f"{example.file}: {example.description}", parse_math=False)
    _save(figure, path)


@plain_style()
def draw_steps(results: Results, series: Mapping[str, Mapping[int, str]], path: Location) -> None:
    """`series` gives, for each curve's label, the system at each number of steps. Bars are deviations over seeds."""
    means = {(mean.system, mean.metric): mean for mean in results.summary if mean.subset == "all"}
    ticks = sorted({steps for systems in series.values() for steps in systems})
    figure, panels = _panels(len(results.metrics))
    for axes, metric, heading in zip(panels, results.metrics, metric_headings(results, ["all"]), strict=True):
        curves = []
        for systems in series.values():
            points = [means[system, metric] for system in systems.values()]
            values, spreads = np.array([(point.mean, point.std or 0) for point in points], float).T
            curves.append(axes.errorbar(list(systems), values, spreads, marker="o", capsize=3).lines[0])
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, list(map(str, ticks)))
        axes.minorticks_off()
        axes.set(xlabel="Solver steps", ylabel=heading)
    for text in figure.legend(curves, list(series), loc="outside upper center", ncols=COLUMNS).get_texts():
        text.set_parse_math(False)
    _save(figure, path)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, COLUMNS)
    rows = math.ceil(count / columns)
    figure = Figure((4 * columns + 0.6, 2.8 * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _save(figure: Figure, path: Location) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(png := io.BytesIO(), format="png", dpi=150)
    write_result(path, png.getvalue())
