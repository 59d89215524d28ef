"""Which samples a filter keeps. It sees all the speech that would be heard in one, in whatever role."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...recipes.filters import matching
from .folder import Dataset, clip_name
from .storage.sample_store import SampleStore
from .storage.shards import INDEX_COLUMNS, NOISE_PREFIX, ROOM_PREFIX

if TYPE_CHECKING:
    from .remixing.stored_clips import ClipTable

# What the index says of the stored mixture, and not of its speech.
MIXTURE_COLUMNS = (
    *("snr_db", "level_dbfs", "room", "rt60_s", "distortions", "mixture", "speed", "babble_speakers", "babble_keys"),
    *("talker_speaker", "talker_key", "talker_db", "talker_share", "enrolment_key", "enrolment_s", "stems_gain"),
    "band_hz",
)
PLACE_COLUMNS = ("source", "path", "part", "offset_s")
# With the measures and the sources' own columns, these say who speaks and what.
SPEECH_COLUMNS = ("speaker", "language", "text", *PLACE_COLUMNS)


def matching_stored(dataset: Dataset, split: str, where: str, label: str, with_enrolments: bool) -> np.ndarray:
    """A mask of the split's rows. A sample must also meet the filter with each other voice in it as its own speech."""
    index = dataset.index(split)
    is_kept = np.array(matching(index, where, label), bool)
    of_speech = list(filter(_is_of_speech, index.column_names))
    if not any(name.replace('"', '""') in where.lower() for name in of_speech):
        return is_kept
    rows, voices = _other_voices(dataset, split, index, is_kept, with_enrolments)
    if len(rows):
        speech = _with_all_speech(dataset, split, index)
        as_speech = {
            name: speech[name].take(voices) if name in of_speech else index[name].take(rows)
            for name in index.column_names
        }
        is_kept[rows[~np.array(matching(pa.table(as_speech), where, label))]] = False
    return is_kept


def matching_dry(dataset: Dataset, split: str, where: str, label: str) -> np.ndarray:
    """A mask of the rows whose speech may be mixed afresh. The filter sees that as it was recorded."""
    index, clips = dataset.index(split), _clip_table(dataset, split)
    speech = _with_all_speech(dataset, split, index, clips)
    names = [name for name in speech.column_names if name not in MIXTURE_COLUMNS and not _is_of_noise_or_room(name)]
    lengths = clips.lengths[clips.rows_of(index["key"])]
    dry = {name: speech[name] for name in names} | {"num_samples": lengths, "duration_s": lengths / dataset.sample_rate}
    return np.array(matching(pa.table(dry), where, label), bool)


def _clip_table(dataset: Dataset, split: str) -> "ClipTable":
    from .remixing.stored_clips import ClipTable  # Mixing's libraries are slow to import.

    return ClipTable(dataset, split)


def _is_of_noise_or_room(column: str) -> bool:
    return column.startswith((NOISE_PREFIX, ROOM_PREFIX))


def _is_of_speech(column: str) -> bool:
    return column in SPEECH_COLUMNS or not (column in INDEX_COLUMNS or _is_of_noise_or_room(column))


def _other_voices(
    dataset: Dataset, split: str, index: pa.Table, is_kept: np.ndarray, with_enrolments: bool
) -> tuple[np.ndarray, np.ndarray]:
    """For each talker, enrolment or voice of babble: the row that holds it, and a row whose speech it is."""
    pairs = [np.zeros((2, 0), int)]
    for name in {"babble_keys", "talker_key", *["enrolment_key"] * with_enrolments} & set(index.column_names):
        column = index[name].combine_chunks()
        is_list = pa.types.is_list(column.type)
        rows = pc.list_parent_indices(column).to_numpy() if is_list else np.arange(len(column))
        voices = pc.index_in(column.flatten() if is_list else column, index["key"].combine_chunks())
        pairs.append(np.stack([rows, voices.fill_null(-1).to_numpy()])[:, np.array(voices.is_valid(), bool)])
        if name == "babble_keys":
            is_kept = is_kept & ~np.isin(np.arange(len(index)), pairs[-1][0])
    # Where the index has no keys of a babble's voices, the sample's JSON says where each is from.
    if "babble_speakers" in index.column_names:
        [unnamed] = np.nonzero(is_kept & (pc.list_value_length(index["babble_speakers"]).to_numpy() > 0))
        pairs += _described_babble(dataset, split, index, unnamed.tolist()) if len(unnamed) else ()
    rows, voices = np.concatenate(pairs, axis=1)
    return rows, voices


def _described_babble(dataset: Dataset, split: str, index: pa.Table, rows: Sequence[int]) -> Iterator[np.ndarray]:
    store, by_place = SampleStore(dataset, split), {place: row for row, place in enumerate(_places(index))}
    for row in rows:
        for voice in store.read([row], ["json"])[0]["json"]["babble"]:
            place = voice["source"], voice["path"], voice.get("part"), voice["segment_s"][0]
            yield np.array([[row], [by_place[place]]])


def _places(index: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*(index[name].to_pylist() for name in PLACE_COLUMNS), strict=True)


def _with_all_speech(dataset: Dataset, split: str, index: pa.Table, clips: "ClipTable | None" = None) -> pa.Table:
    """The index does not describe a segment whose place noise or a talker took, though it may be heard elsewhere."""
    [rows] = np.nonzero(np.array(pc.is_in(index["mixture"], pa.array(["noise_only", "absent"])), bool))
    if not len(rows):
        return index
    silent = index.take(rows)
    if split in dataset.remixed_splits:
        labels = _stored_labels(clips or _clip_table(dataset, split), silent)
    else:
        labels = _listed_labels(dataset.origin(split), silent)
    columns = {name: silent[name] for name in silent.column_names}
    columns |= {name: pa.array([row.get(name) for row in labels]) for name in sorted(set().union(*labels))}
    order = np.arange(len(index))
    order[rows] = len(index) + np.arange(len(rows))
    return pa.concat_tables([index, pa.table(columns)], promote_options="permissive").take(order)


def _stored_labels(table: "ClipTable", index: pa.Table) -> list[dict[str, Any]]:
    return [
        {"speaker": clip.group, "language": clip.language, "text": clip.text, **clip.measures, **clip.columns}
        for clip in map(table.clip, table.rows_of(index["key"]))
    ]


def _listed_labels(dataset: Dataset, index: pa.Table) -> list[dict[str, Any]]:
    """From the manifests, which have no measures."""
    names = [(clip_name(source, path, part), start) for source, path, part, start in _places(index)]
    labels: dict[tuple[str, float], dict[str, Any]] = {name: {} for name in names}
    columns = set(filter(_is_of_speech, index.column_names)) - set(PLACE_COLUMNS)
    for source in pc.unique(index["source"]).to_pylist():
        for entry in map(json.loads, dataset.manifest(source, "supervisions")):
            if (name := (entry["id"].rpartition("#")[0], entry["start"])) in labels:
                values = entry["custom"] | {key: entry.get(key) for key in ("speaker", "language", "text")}
                labels[name] = {column: values[column] for column in columns & values.keys()}
    return [labels[name] for name in names]
