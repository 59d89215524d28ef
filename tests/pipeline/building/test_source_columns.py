import json
import random

import pyarrow as pa
import pytest

from noisemill.common.errors import UserError
from noisemill.manifests.clip_table import matching_clips, table_of
from noisemill.pipeline.building.sources.source_columns import keep_only
from noisemill.pipeline.building.sources.survey import list_sources, scan_sources
from noisemill.pipeline.dataset.storage.shards import INDEX_SCHEMA, join_index
from noisemill.recipes.corpora.base import Workspace
from noisemill.recipes.corpora.cells import Cell, CommaCell, converter
from support import RATE, hiss, made_up_recipe, map_here, voice, write

CALLS = "path,speaker,QC,Agent ID,mos,split,noise_kind\na.wav,ann,ok,007,4,x,1\nb.wav,bob,bad,12,3.5,y,\n"


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "a.wav", voice(2, 1))
    write(tmp_path / "b.wav", voice(3, 2))
    write(tmp_path / "n.wav", hiss(1))
    (tmp_path / "calls.csv").write_text(CALLS)
    (tmp_path / "din.csv").write_text("path,kind,groups\nn.wav,siren,2\n")
    return tmp_path


def listed(folder, name="calls.csv", corpus="table", **keys):
    sources = [
        {"name": "calls", "role": "speech", "corpus": corpus, "path": str(folder / name), **keys},
        {"name": "din", "role": "noise", "corpus": "table", "path": str(folder / "din.csv")},
    ]
    recipe = made_up_recipe(sources=sources, mix={"reverb_probability": 0})
    return list_sources(recipe, Workspace(0, RATE, folder, map_here)), recipe


def scanned(folder, **keys):
    return scan_sources(*listed(folder, **keys), map_here)


def columns_of(folder, *arguments, **keys):
    return [file.columns for _, listing in listed(folder, *arguments, **keys)[0] for file in listing.files]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([Cell("1"), Cell("-2"), Cell(""), Cell("NA"), 3], [1, -2, None, None, 3]),
        ([Cell("1"), Cell("2.5"), Cell("1e-05"), CommaCell("0,5"), float("nan")], [1.0, 2.5, 1e-5, 0.5, None]),
        ([Cell("007"), Cell("12"), 3, Cell("1.50"), Cell("NA")], ["007", "12", "3", "1.50", "NA"]),
        ([Cell("TRUE"), Cell("false"), True, None], [True, False, True, None]),
        ([Cell("true"), Cell("1")], ["true", "1"]),
        (["7", 8], ["7", "8"]),
        ([Cell("12345678901234567890"), 2**70], ["12345678901234567890", str(2**70)]),
        ([Cell("12e3")], ["12e3"]),
        ([Cell("+4930")], ["+4930"]),
        ([Cell("1,5")], ["1,5"]),
        ([CommaCell("12"), CommaCell("1.500")], ["12", "1.500"]),
        ([Cell("e\u0301"), Cell("é")], ["é", "é"]),
    ],
)
def test_a_column_has_one_type_in_any_order(values, expected):
    convert = converter(random.Random(0).sample(values, len(values)))
    assert [(type(cell), cell) for cell in map(convert, values)] == [(type(cell), cell) for cell in expected]


def test_a_tables_columns_are_typed_and_never_take_our_names(folder):
    assert columns_of(folder, ignore_columns=["qc"]) == [
        {"agent_id": "007", "mos": 4.0, "own_noise_kind": 1, "own_split": "x"},
        {"agent_id": "12", "mos": 3.5, "own_noise_kind": None, "own_split": "y"},
        {"kind": "siren", "own_groups": 2},
    ]


def test_sources_agree_on_a_columns_type(folder):
    (folder / "din.csv").write_text("path,mos\nn.wav,unrated\n")
    assert [columns["mos"] for columns in columns_of(folder)] == ["4", "3.5", "unrated"]


def test_json_lines_keep_their_types(folder):
    row = {"path": "a.wav", "speaker": "ann", "id": "7", "n": 7, "ok": True, "tags": [1, "é"], "gap": None}
    (folder / "calls.jsonl").write_text(json.dumps(row))
    assert columns_of(folder, "calls.jsonl")[0] == {"id": "7", "n": 7, "ok": True, "tags": '[1, "é"]', "gap": None}


def test_a_kaldi_folders_tables_are_columns(folder):
    tables = {"wav.scp": "a a.wav\nb b.wav", "utt2spk": "a ann\nb bob", "spk2gender": "ann f\nbob m"}
    tables |= {"utt2mos": "a 4.5", "utt2lang": "a de\nb en", "utt2dur": "a 2\nb 3", "utt2mos.bak": "a 1"}
    for name, text in tables.items():
        (folder / name).write_text(text)
    files = listed(folder, ".", "kaldi")[0][0][1].files
    assert [(file.language, file.columns) for file in files] == [
        ("de", {"gender": "female", "mos": 4.5}),
        ("en", {"gender": "male", "mos": None}),
    ]


def test_lhotses_custom_and_gender_are_columns_and_its_language_is_a_code(folder):
    recording = {"id": "a", "duration": 2, "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
    span = {"id": "a", "start": 0, "duration": 2}
    said = {"recording_id": "a", "speaker": "ann", "gender": "F", "language": "English", "custom": {"Age": 30}}
    cut = {**span, "type": "MonoCut", "recording": recording, "supervisions": [span | said]}
    (folder / "cuts.jsonl").write_text(json.dumps(cut | {"custom": {"id": "007", "other": recording}}))
    (file,) = listed(folder, "cuts.jsonl", "lhotse")[0][0][1].files
    assert (file.language, file.columns) == ("en", {"age": 30, "gender": "female", "id": "007"})


def test_keep_counts_what_it_leaves_out_as_no_loss(folder):
    keep = "qc = 'ok' and bandwidth_hz > 100 and duration_s < 9"
    calls = keep_only(scanned(folder, keep=keep, max_skipped_share=0).sources[0])
    assert ([clip.path for clip in calls.clips], calls.skipped) == (["a.wav"], {"not_kept": ["b.wav"]})


def test_keep_says_when_it_leaves_nothing(folder):
    with pytest.raises(UserError, match=r"leaves nothing of its 2 files. The first has qc = 'ok'"):
        keep_only(scanned(folder, keep="qc = 'OK'").sources[0])


def test_a_mistake_in_keep_shows_before_the_scan(folder):
    with pytest.raises(UserError, match=r"(?s)calls, keep.*no column quality.*bandwidth_hz.*agent_id"):
        listed(folder, keep="quality = 'ok'")


def test_a_changed_column_changes_the_fingerprints_and_the_identity(folder):
    before = scanned(folder)
    (folder / "calls.csv").write_text(CALLS.replace("bad", "ok"))
    after = scanned(folder)
    assert before.fingerprints() != after.fingerprints()
    pairs = zip(before.clips["speaker"], after.clips["speaker"], strict=True)
    assert [one.identity == other.identity for one, other in pairs] == [True, False]


def test_one_filter_spans_clips_of_every_kind(folder):
    clips = [clip for of_kind in scanned(folder).clips.values() for clip in of_kind]
    assert matching_clips(clips, "kind = 'siren' or group = 'calls:bob'", "pin") == [False, True, True]


def test_shards_with_different_columns_make_one_index():
    rows = [{"z": None, "noise_kind": [None]}, {"z": 1.5, "noise_kind": ["rain"], "a": True}]
    index = join_index([table_of([row], INDEX_SCHEMA) for row in rows])
    assert index.select(range(len(INDEX_SCHEMA), index.num_columns)) == pa.table(
        {"a": [None, True], "noise_kind": [[None], ["rain"]], "z": [None, 1.5]}
    )
