"""A build from its start: check the inputs, list, scan and split the sources, then have the dataset written."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from ...common.files import Location
from ...common.progress import stage
from ...common.seeding import digest
from ...manifests.scan_cache import write_scan_cache
from ...recipes.corpora.base import Workspace
from ...recipes.schema import Recipe
from ..dataset.folder import DESCRIPTION, ROOMS, SCAN_CACHE, Dataset
from ..executor.ray_executor import Executor
from .dataset_writer import Built, keep_simulated, write_dataset
from .inputs import check_unchanged, recipe_fingerprint
from .nodes import check_nodes_see, check_nodes_share
from .output.output_folder import CLIP_STORE, Output, check_output, claim_output, remove_scaffolding
from .output.stops import explain_stops
from .planning.reuse import EarlierDataset
from .sources.clip_store import ClipStore
from .sources.embedded_voices import VoiceEncoder, start_with_voices
from .sources.freezing import with_frozen
from .sources.source_cache import SourceCache, comparisons_record, voices_record
from .sources.survey import Listings, check_sources, list_sources, scan_sources, survey, workspace_in

if TYPE_CHECKING:
    from .embedding.encoder_actors import EncoderActors


def build_dataset(
    recipe: Recipe, out: Location, executor: Executor, reuse: Dataset | None = None
) -> tuple[Dataset, Built | None]:
    """A finished dataset with the same inputs is left as it is, and gives None. An unfinished one is continued."""
    check_output(out, recipe)
    recipe = with_frozen(recipe, reuse)
    existing = Dataset(out) if (out / DESCRIPTION).exists() else None
    cache = SourceCache([out, *([reuse.folder] if reuse else [])], stands_in=bool(reuse))
    workspace = workspace_in(out.resolve(), recipe, executor)
    check_sources(recipe, workspace, cache)
    fingerprints = {"recipe": recipe_fingerprint(recipe)}
    if existing:
        check_unchanged(existing, recipe, fingerprints)
    executor.import_ahead(__name__)
    encoders, voice_encoder = start_with_voices(recipe.embeddings.chosen, recipe, executor, cache)
    identities = encoders.identities if encoders else {}
    fingerprints["encoders"] = digest({kind: identity["fingerprint"] for kind, identity in identities.items()})
    earlier = EarlierDataset(reuse, identities) if reuse else None
    if earlier:
        fingerprints["reuse"] = earlier.fingerprint
    if existing:
        listings = _list(recipe, replace(workspace, is_filled=True), executor, cache)
        scan = scan_sources(listings, recipe, executor.map, cache.scans)
        check_unchanged(existing, recipe, fingerprints | scan.fingerprints())
        existing.check_sizes()
        existing.check_files(existing.description.remix_files)
        existing.check_records()
        remove_scaffolding(out)
        return existing, None
    with claim_output(out.resolve(), fingerprints) as output, explain_stops(output, out):
        built = _build(recipe, output, executor, encoders, voice_encoder, earlier, fingerprints, workspace, cache)
    return Dataset(out), built


def _build(
    recipe: Recipe,
    output: Output,
    executor: Executor,
    encoders: "EncoderActors | None",
    voice_encoder: VoiceEncoder | None,
    earlier: EarlierDataset | None,
    fingerprints: dict[str, str],
    workspace: Workspace,
    cache: SourceCache,
) -> Built:
    out = output.folder
    output.begin("scanning")
    check_nodes_share(out, executor)
    is_filled = bool(earlier and earlier.copy_simulated(recipe, out / ROOMS, executor.map))
    listings = _list(recipe, replace(workspace, is_filled=is_filled), executor, cache)
    _write_records(cache.records, output)
    store = ClipStore(out / CLIP_STORE, executor.map, *((earlier.dataset, earlier.is_same_code) if earlier else ()))
    scan = scan_sources(listings, recipe, executor.map, cache.scans, store.keeper)
    store.refresh()
    keep_simulated(scan, output)
    with output.write(SCAN_CACHE) as file:
        write_scan_cache(scan.cache, file)
    output.begin("splitting")
    with stage(executor.progress, "Splitting"):
        reused = earlier.dataset if earlier else None
        surveyed = survey(scan, recipe, executor, store, reused, cache.comparisons, voice_encoder)
    if voice_encoder:
        _write_records(voices_record(voice_encoder.pieces), output)
    _write_records(comparisons_record(surveyed.comparisons), output)
    built = write_dataset(surveyed, output, executor, encoders, earlier, fingerprints, store)
    return replace(built, gone_sources=cache.gone)


def _list(recipe: Recipe, workspace: Workspace, executor: Executor, cache: SourceCache) -> Listings:
    with stage(executor.progress, "Listing the sources"):
        listings = list_sources(recipe, workspace, cache)
    check_nodes_see(listings, executor)
    return listings


def _write_records(records: Mapping[str, bytes], output: Output) -> None:
    for path, data in records.items():
        with output.write(path) as file:
            file.write(data)
