"""report.html: the same bytes for the same dataset, wherever it lies."""

import json
import re
from collections.abc import Mapping
from itertools import chain, zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml
from rich.filesize import decimal

from ...common.errors import UserError
from ...common.files import Location
from ..cards.summary import frozen_notes
from ..dataset.folder import AUDIT, DESCRIPTION, REPORT, Dataset
from ..dataset.provenance.excerpts import read_excerpts
from ..dataset.records.description import RecordedRecipe
from ..dataset.storage.spans import SPAN_COLUMNS
from . import contents, curation, realised
from .charts import COLOURS, OTHER_COLOUR, colour_of
from .pages import TEMPLATES, Player, make_players, render_page
from .samples import SampleReader
from .similarity import show_similarity

EXAMPLES = 8
PAGE_HEADING = re.compile(rb'<p class="brand">noisemill</p>\s*<h1>Dataset report</h1>')
PAGE_START_BYTES = 1 << 16  # Holds the head, with its style sheet, and the page's heading.
COLUMNS = (
    *SPAN_COLUMNS,
    *("split", "source", "language", "speaker", "noise_groups", "room"),
    *("duration_s", "snr_db", "level_dbfs", "rt60_s"),
)
VARIETY_COLUMNS = ("mixture", "speed", "babble_speakers")


def render_report(dataset: Dataset, new_audit: Mapping[str, Any] | None = None) -> bytes:
    """With the verdict of `new_audit`, or else that of the build, if it left one."""
    description, recipe = dataset.description, dataset.as_mixed
    audit = new_audit or _stored_audit(dataset)
    colours = {name: colour_of(position) for position, name in enumerate(dataset.splits)}
    is_distorted = any(recipe.mix_of(name).distortions for name in dataset.splits)
    varied = VARIETY_COLUMNS * any(realised.is_varied(recipe.mix_of(name)) for name in dataset.splits)
    index = dataset.index(columns=[*COLUMNS, *varied, *["distortions"] * is_distorted])
    positions = pc.index_in(index["split"], pa.array(dataset.splits))
    index = index.append_column("colour", pc.take(pa.array(colours.values()), positions))
    splits = {name: rows for name in dataset.splits if len(rows := index.filter(pc.field("split") == name))}
    groups, parts = contents.group_sets(dataset.groups()), realised.parts_of(splits, recipe)
    reader = SampleReader(dataset)
    examples, similarity = _examples(reader, splits), show_similarity(audit, reader, index)
    excerpts = read_excerpts(dataset)
    legend = dict(list(colours.items())[: len(COLOURS)])
    return render_page(
        TEMPLATES / "dataset.html.j2",
        description=description,
        recipe=recipe,
        fingerprint=description.shards_hash[:12],
        size=decimal(sum(shard.bytes for shard in description.shards)),
        audit=audit,
        is_new_audit=new_audit is not None,
        problems=audit and contents.problems(audit),
        damaged=reader.find_damage(),
        frozen=list(frozen_notes(dataset)),
        overlaps=contents.overlaps(groups, dataset.splits),
        joins=contents.joins(description),
        totals=contents.Totals.of(index),
        legend=legend | ({"other splits": OTHER_COLOUR} if len(colours) > len(legend) else {}),
        breakdowns={column: contents.break_down(index, column) for column in ("split", "source", "language")},
        bands=contents.bands(description),
        mixes=[part.mix for part in parts if part.mix],
        has_pairs=any(part.mix is None for part in parts),
        snr=realised.drawn(parts, "snr_db", "SNR (dB)"),
        level=realised.drawn(parts, "level_dbfs", "Level (dBFS)"),
        duration=realised.durations(parts),
        reverberation=realised.reverberation(parts, recipe),
        variety=realised.variety(parts),
        distortions=realised.distortions(parts),
        noises_per_sample=realised.noises_per_sample(parts),
        noise_use=realised.noise_use(splits, groups, dataset.merged_groups),
        similarity=similarity,
        examples=examples,
        rules=curation.rule_panels(description, excerpts),
        tied=curation.tied_voices(description, excerpts),
        skipped=contents.skipped(description),
        licences=contents.licences(recipe),
        sources=contents.sources(description),
        settings=_settings(recipe),
    )


def check_replaceable(path: Location, dataset: Dataset) -> None:
    """Only a dataset's page is replaced. The one in a dataset is that dataset's own, whatever has become of it."""
    if not path.exists() or path.resolve() == dataset.folder.resolve() / REPORT:
        return
    if path.name == REPORT and (path.parent / DESCRIPTION).exists():
        raise UserError(f"{path} is the page of another dataset. Give --out another place.")
    with path.open("rb") as file:
        start = file.read(PAGE_START_BYTES)
    if start and not PAGE_HEADING.search(start):
        raise UserError(f"{path} exists, and is no earlier result of `noisemill report`. Give --out another place.")


def _stored_audit(dataset: Dataset) -> dict[str, Any] | None:
    if not (path := dataset.folder / AUDIT).is_file():
        return None
    try:
        audit = json.loads(dataset.read_record(AUDIT))
        [summary] = audit["datasets"]
        audited = {name: split["samples"] for name, split in summary["splits"].items()}
        if audited == {name: split.samples for name, split in dataset.description.splits.items()}:
            return audit
    except (UserError, ValueError, KeyError, TypeError):
        pass
    raise UserError(f"{path} is damaged, or is another dataset's. Restore it, or give --audit to audit anew.")


def _examples(reader: SampleReader, splits: Mapping[str, pa.Table]) -> list[tuple[dict[str, Any], list[Player]]]:
    """From each split in turn."""
    turns = zip_longest(*(reader.choose(rows, EXAMPLES, name) for name, rows in list(splits.items())[:EXAMPLES]))
    rows = sorted([row for row in chain(*turns) if row][:EXAMPLES], key=lambda row: list(splits).index(row["split"]))
    sides, rate = {"noisy": "Input", "clean": "Target"}, reader.dataset.sample_rate
    return [
        (sample["json"], make_players([(label, sample[side]) for side, label in sides.items() if side in sample], rate))
        for sample in reader.read(rows, ["json", *sides])
    ]


def _settings(recipe: RecordedRecipe) -> list[str]:
    """Lines of YAML, without the keys that hold paths or long lists of groups."""
    keys = {"seed", "sample_rate", "mix", "groups", "shards", "splits", "quality"}
    shown = recipe.model_dump(mode="json", include=keys, exclude={"splits": {"pin", "same"}}, exclude_unset=True)
    return yaml.safe_dump(shown, sort_keys=False, default_flow_style=None, allow_unicode=True).splitlines()
