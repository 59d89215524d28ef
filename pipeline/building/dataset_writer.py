"""The second half of a build: store the clips, write the shards, audit them, then describe the dataset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from ...common.code_hashes import library_versions
from ...common.errors import UserError
from ...common.out_folders import check_space
from ...common.progress import stage
from ...manifests.clips import Clip
from ...manifests.lhotse_manifests import KINDS, write_manifest
from ..audit.verdict import Audit, audit_datasets
from ..cards.dataset_card import write_dataset_card
from ..dataset.folder import AUDIT, DESCRIPTION, INDEX, REPORT, ROOMS, SPLITS, Dataset, encode_groups, manifest_path
from ..dataset.provenance.excerpts import EXCERPTS, encoded_excerpts, excerpt_key, write_excerpts
from ..dataset.provenance.holdings import tabulate, write_table
from ..dataset.provenance.recordings import ABSENT, TABLE
from ..dataset.records.description import FORMAT_VERSION, encode_json, parse_description, with_checksum
from ..executor.ray_executor import Executor
from ..samples.plan import SplitPlanner
from .estimates.size import estimate_bytes
from .output.output_folder import Output
from .planning.rendered_clips import clips_to_render
from .planning.reuse import CONTENT_KEYS, EarlierDataset, write_content_keys
from .sources.clip_store import ClipStore, store_bytes
from .sources.holdings import table_of_survey
from .sources.survey import Scan, Survey
from .writing.clip_writer import clips_to_keep, keep_clips, stored_bytes
from .writing.frozen_splits import write_origin
from .writing.split_writer import SplitWriter, Tally

if TYPE_CHECKING:
    from .embedding.encoder_actors import EncoderActors


@dataclass(frozen=True)
class Built:
    tally: Tally
    audit: Audit
    cached_files: int  # Not decoded or fingerprinted again.
    gone_sources: Sequence[str] = ()  # For which the reused dataset stood in.


def keep_simulated(scan: Scan, output: Output) -> None:
    clips = [clip for kind, of_kind in scan.clips.items() if kind != "speaker" for clip in of_kind]
    inside = [clip for clip in clips if clip.location.startswith(f"{output.folder / ROOMS}/")]
    output.keep(f"{ROOMS}/{clip.source}/{clip.path}" for clip in clips)
    output.checksums |= {f"{ROOMS}/{clip.source}/{clip.path}": clip.sha256 for clip in inside}


def write_dataset(
    surveyed: Survey,
    output: Output,
    executor: Executor,
    encoders: "EncoderActors | None",
    earlier: EarlierDataset | None,
    fingerprints: dict[str, str],
    store: ClipStore,
    check_index: Callable[[pa.Table, Mapping[str, str]], None] = lambda index, libraries: None,
) -> Built:
    """`check_index` may refuse the samples, before anything marks them as finished."""
    recipe, scan, contents, splits = surveyed.recipe, surveyed.scan, surveyed.contents(), surveyed.splitting.splits
    out, libraries = output.folder, library_versions()
    needed_bytes = sum([*estimate_bytes(recipe, contents.splits).values(), *stored_bytes(recipe, splits).values()])
    planners = {split.name: SplitPlanner(split, recipe) for split in splits}
    known_excerpts = encoded_excerpts(earlier.dataset) if earlier else {}
    excerpts, new_excerpts = _choose_excerpts(surveyed, known_excerpts, store)
    to_store = store.lacking([*clips_to_keep(recipe, splits), *new_excerpts])
    to_store += clips_to_render([*planners.values()], store.lacking, earlier)
    check_space("The dataset", needed_bytes + store_bytes(to_store) - output.initial_bytes, out)
    output.total_shards = sum(-(-split.samples // recipe.shards.samples) for split in contents.splits.values())
    output.begin("writing")
    if earlier:
        earlier.check(executor.map)

    store.fill(to_store)
    remix_files = keep_clips(splits, output, executor.stream, libraries) if recipe.shards.remixable else []
    writer = SplitWriter(executor, output, encoders, earlier, [FORMAT_VERSION, fingerprints["encoders"]])

    def meanwhile() -> None:
        with stage(executor.progress, "Writing the manifests"):
            _write_splits(surveyed, output)
            _write_manifests(surveyed, output)
            if excerpts:
                with output.write_record(EXCERPTS) as file:
                    write_excerpts(excerpts, known_excerpts, file)

    frozen = {name: write_origin(records, output) for name, records in surveyed.frozen.items()}
    writer.write(*(planners.get(name, name) for name in contents.splits), meanwhile=meanwhile)
    check_index(writer.index, libraries)
    with output.write_record(INDEX) as file:
        pq.write_table(writer.index.combine_chunks(), file)
    with output.write(CONTENT_KEYS) as file:
        write_content_keys(writer.content_keys, writer.index, file)
    output.remove_leftovers()

    description = {
        "format_version": FORMAT_VERSION,
        "fingerprints": fingerprints | scan.fingerprints(),
        "recipe": recipe.model_dump(mode="json"),
        "encoders": encoders.identities if encoders else {},
        "libraries": libraries,
        **contents.model_dump(mode="json"),
        "replaced_noise_crops": writer.tally.replaced_crops,
        "shards": writer.entries,
        "remix_files": remix_files,
        "checksums": output.checksums,
        "frozen": frozen,
    }
    described = parse_description(description)
    output.begin("auditing")
    audit = audit_datasets([Dataset(out, described)], executor.stream, chain(*surveyed.used_clips().values()))
    if not audit.is_sound:
        for path in {problem.shard for problem in audit.problems if problem.shard}:
            output.disown(path)
        raise UserError("\n  ".join(["The shards fail their audit:", *map(str, audit.problems[:10])]))
    with output.write_record(AUDIT) as file:
        file.write(encode_json(audit.as_json(with_folders=False)))
    checksums = {"checksums": dict(sorted(output.checksums.items()))}
    dataset = Dataset(out, described.model_copy(update=checksums))
    output.begin("writing the report")
    with stage(executor.progress, "Writing the report"):
        _write_report(dataset, output)
        write_dataset_card(dataset)
    with output.write(DESCRIPTION) as file:  # Last, so that no finished dataset lacks the others.
        file.write(encode_json(with_checksum(description | checksums)))
    return Built(writer.tally, audit, sum(scanned.num_cached for scanned in scan.sources))


def _choose_excerpts(
    surveyed: Survey, known: Mapping[str, bytes], store: ClipStore
) -> tuple[dict[str, Clip], list[Clip]]:
    """By label, and those of them that must be read. The report goes without any whose source is gone."""
    wanted = surveyed.clips_to_excerpt()
    new = [clip for clip in wanted.values() if excerpt_key(clip) not in known]
    gone = [clip for clip in store.lacking(new) if clip.scanned.blob is None]
    excerpts = {label: clip for label, clip in wanted.items() if clip not in gone}
    return excerpts, [clip for clip in new if clip not in gone]


def _write_report(dataset: Dataset, output: Output) -> None:
    from ..report.dataset_page import render_report  # It imports matplotlib.

    with output.write(REPORT) as file:
        file.write(render_report(dataset))


def _write_splits(surveyed: Survey, output: Output) -> None:
    splits = surveyed.splitting.splits
    rows: list[tuple[str, str, str]] = [
        (kind, group, split.name) for split in splits for kind, groups in split.groups.items() for group in groups
    ]
    rows += (row for records in surveyed.frozen.values() for row in records.groups)
    with output.write_record(SPLITS) as file:
        file.write(encode_groups(sorted(rows)))


def _write_manifests(surveyed: Survey, output: Output) -> None:
    used, inside = surveyed.used_clips(), f"{output.folder}/"
    for source in surveyed.recipe.sources:
        for kind in KINDS:
            with output.write_record(manifest_path(source.name, kind)) as file:
                write_manifest(kind, used[source.name], source.role, lambda path: path.removeprefix(inside), file)
    with output.write_record(TABLE) as file:
        write_table(table_of_survey(surveyed), file)
    if surveyed.absent:
        with output.write_record(ABSENT) as file:
            write_table(tabulate(surveyed.absent), file)
