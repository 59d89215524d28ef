"""A dataset's README.md. It says only what the dataset's records hold, so the same dataset has the same card."""

import io
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow.compute as pc
from rich.filesize import decimal
from ruamel.yaml import YAML

from ...common.files import Location
from ...common.wording import counted
from ...manifests.clips import ENHANCED_BY
from ..dataset.folder import Dataset
from .hub_layout import hub_layout, hub_split_names
from .licences import hub_licences, licence_table
from .markdown import Markdown, code, table, text, write_card
from .summary import frozen_notes, summarise_dataset

LOADING = """
import io
import datasets
import soundfile

splits = datasets.load_dataset("FOLDER", streaming=True)
for name, samples in splits.items():
    sample = next(iter(samples))
    noisy, rate = soundfile.read(io.BytesIO(sample["noisy.flac"]))
    print(name, noisy.shape, sample["json"]["speaker"])
""".lstrip()


def write_dataset_card(dataset: Dataset) -> Location | None:
    summary = summarise_dataset(dataset)
    front_matter = {
        "license": hub_licences(summary["licences"]),
        "language": _languages(dataset),
        "task_categories": ["audio-to-audio"],
        "tags": ["audio", "speech-enhancement", "webdataset", "noisemill"],
        **hub_layout(dataset, summary),
    }
    return write_card(dataset.folder, front_matter, _blocks(dataset, summary))


def _languages(dataset: Dataset) -> list[str]:
    """The Hub refuses a card whose language is no ISO 639 code."""
    labels = pc.unique(dataset.index(columns=["language"])["language"]).drop_null().to_pylist()
    return sorted({match[1] for label in labels if (match := re.fullmatch(r"([a-z]{2,3})([-_]\w+)*", label))})


def _blocks(dataset: Dataset, summary: Mapping[str, Any]) -> Iterator[Markdown]:
    yield f"# Speech-enhancement corpus {summary['id']}"
    yield (
        f"{summary['samples']:,} samples and {summary['hours']:,.3f} hours at {summary['sample_rate']:,} Hz, built by "
        "noisemill. A sample holds a noisy input, its clean target if it has one, and a record of how it was made."
    )
    if kinds := summary["distortions"]:
        yield f"Inputs may have these distortions: {text(', '.join(kinds))}."
    recipe = dataset.description.recipe
    if any(recipe.mix_of(name).talker_probability for name in dataset.splits):
        yield "Inputs may have a competing talker, whom the target lacks. Where only that talker speaks, it is silent."
    if seconds := recipe.groups.enrolment_seconds:
        yield f"`enrolment.flac` is up to {seconds:g} s of other clean speech by the sample's speaker, if there is any."
    if recipe.shards.stems:
        yield "`speech.flac`, `noise.flac` and `talker.flac` add up to the undistorted input, times `stems_gain`."
    if remix_bytes := summary["remix_bytes"]:
        yield f"`_remix/` holds {decimal(remix_bytes)} of the unmixed audio, from which noisemill makes fresh mixtures."
    yield "## Licences"
    yield "Samples mix their sources, so all of these apply. They are as the recipe states them, strictest first."
    yield licence_table(summary["licences"])
    yield "## Splits"
    yield _splits(summary["splits"])
    yield from map(text, frozen_notes(dataset))
    yield "## Sources"
    yield table(["Source", "Role", "Corpus", "Usable files", "Hours"], map(_source, summary["sources"]))
    yield from _enhanced(dataset)
    if embeddings := summary["embeddings"]:
        yield "## Embeddings"
        keys = "encoder", "model", "width", "storage"
        rows = ([text(name), *(text(encoder[key]) for key in keys)] for name, encoder in embeddings.items())
        yield table(["Name", *map(str.capitalize, keys)], rows)
    yield "## Audit"
    yield from _audit(summary)
    yield "## Loading it"
    yield "The shards are WebDataset tars. With Hugging Face `datasets`, where `FOLDER` holds this file:"
    yield code("python", LOADING)
    yield "## Building it again"
    yield from _rebuilding(dataset)


def _splits(splits: Mapping[str, Mapping[str, Any]]) -> Markdown:
    names, kinds = hub_split_names(splits), ("speaker", "noise", "room")
    rows = (
        [
            text(name if names[name] == name else f"{name} (loads as {names[name]})"),
            f"{totals['samples']:,}",
            f"{totals['hours']:,.3f}",
            *(f"{totals['groups'].get(kind, 0):,}" for kind in kinds),
            decimal(totals["bytes"]),
        ]
        for name, totals in splits.items()
    )
    return table(["Split", "Samples", "Hours", "Speakers", "Noises", "Rooms", "Size"], rows)


def _source(source: Mapping[str, Any]) -> list[Markdown]:
    counts = ["", ""] if source["files"] is None else [f"{source['files']:,}", f"{source['hours']:,.3f}"]
    return [*(text(source[key]) for key in ("name", "role", "corpus")), *counts]


def _enhanced(dataset: Dataset) -> Iterator[Markdown]:
    if ENHANCED_BY not in (index := dataset.index()).column_names:
        return
    yield (
        "`noisemill enhance` made the source files of these samples, so their speech is a model's output. "
        f"The column `{ENHANCED_BY}` has the id of its weights, which that model's card shows."
    )
    enhanced = index.select(["source", ENHANCED_BY]).drop_null().to_pydict()
    counts = sorted(Counter(zip(*enhanced.values(), strict=True)).items())
    yield table(["Source", "Enhanced by", "Samples"], ([*map(text, names), f"{count:,}"] for names, count in counts))


def _audit(summary: Mapping[str, Any]) -> Iterator[Markdown]:
    if not (audit := summary["audit"]):
        yield "This dataset holds no audit. `noisemill audit FOLDER` makes one."
        return
    yield (
        f"The audit that ended the build found the shards {'sound' if audit['sound'] else 'NOT sound'}. It holds each "
        "sample against its record, and looks for speakers, noises and rooms that two splits share. "
        "`noisemill audit FOLDER` repeats it."
    )
    remarks = [
        f"Shared by {' and '.join(overlap['splits'])}: {counted(overlap['count'], overlap['kind'])} "
        f"({overlap['reason']})."
        for overlap in audit["shared"]
    ]
    if remarks := remarks + [f"Not proved: {statement}" for statement in audit["unproved"]]:
        yield "\n".join(f"- {text(remark)}" for remark in remarks)


def _rebuilding(dataset: Dataset) -> Iterator[Markdown]:
    description = dataset.description
    was_reused = "reuse" in description.fingerprints
    yield "Save the recipe below as `recipe.yaml`, point its `root` and paths at your own sources, and run:"
    only = f" --split {dataset.splits[0]}" * ("split" in description.fingerprints)
    yield code("sh", "noisemill build recipe.yaml --out NEW" + " --reuse FOLDER" * was_reused + only)
    if was_reused:
        yield "Its splits carry over from an earlier version, so without `--reuse` they may come out differently."
    if dataset.frozen_splits and not only:
        yield "With `--reuse FOLDER --split NAME`, it makes one split again from the records and that split's sources."
    versions = ", ".join(f"{name} {version}" for name, version in description.libraries.items() if version)
    yield f"The same bytes need the same kind of machine and the same libraries: {text(versions)}."
    writer = YAML(typ="safe", pure=True)
    writer.width, writer.representer.sort_base_mapping_type_on_output = sys.maxsize, False
    writer.dump(description.recipe.model_dump(mode="json", exclude_unset=True), recipe := io.StringIO())
    yield code("yaml", recipe.getvalue())
