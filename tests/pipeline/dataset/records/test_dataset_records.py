"""Every record of a dataset is checked by whatever reads it, in each released format."""

import io
import json
import pickle
import shutil
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rewriting import rewrite_records

from noisemill.common.errors import UserError
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.folder import Dataset, encode_groups
from noisemill.pipeline.dataset.provenance.recordings import recordings_of
from noisemill.pipeline.dataset.records.description import (
    decode_description,
    encode_json,
    parse_description,
    with_checksum,
)
from noisemill.pipeline.report.dataset_page import render_report
from support import file_bytes, map_here, recipe_for, source

SOURCES = [source("speech"), source("noise"), {"name": "sim", "role": "rir", "corpus": "shoebox", "rooms": 3}]


@pytest.fixture(scope="module")
def recipe(corpus, tmp_path_factory):
    return recipe_for(tmp_path_factory.mktemp("recipe"), corpus, sources=SOURCES)


@pytest.fixture(scope="module")
def built(recipe, executor, tmp_path_factory):
    return build_dataset(recipe, tmp_path_factory.mktemp("records") / "dataset", executor)[0].folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy")


def flipped(data, rng):
    at = rng.integers(len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :]


def assert_cuts_are_refused(folder):
    whole = (path := folder / "splits.csv").read_bytes()
    dataset = Dataset(folder)
    for length in range(len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"splits\.csv is damaged"):
            dataset.groups()
    if dataset.description.format_version < 4:  # Their table is made from it.
        with pytest.raises(UserError, match=r"splits\.csv is damaged"):
            recordings_of(dataset)
    path.write_bytes(whole)


def test_every_record_has_a_checksum_that_the_audit_and_a_second_build_check(folder, recipe, executor):
    unlisted = file_bytes(folder).keys() - Dataset(folder).description.checksums.keys()
    assert {name for name in unlisted if not name.endswith(".tar") and name[0] not in "._"} == {
        "README.md",
        "dataset.json",
        "report.html",
    }
    for name in (
        "splits.csv",
        "index.parquet",
        "audit.json",
        "manifests/sim_cuts.jsonl.gz",
        min(folder.glob("rooms/*/*")),
    ):
        whole = (path := folder / name).read_bytes()
        path.write_bytes(flipped(whole, np.random.default_rng(0)))
        [problem] = audit_datasets([Dataset(folder)], map_here).problems
        assert f"{path} is damaged" in problem.message
        path.write_bytes(whole)
    (folder / "manifests/noise_cuts.jsonl.gz").unlink()
    with pytest.raises(UserError, match=r"noise_cuts\.jsonl\.gz is missing"):
        build_dataset(recipe, folder, executor)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("index.parquet", lambda dataset: dataset.index("train", ["key"])),
        ("splits.csv", Dataset.groups),
        ("manifests/recordings.parquet", recordings_of),
        ("audit.json", render_report),
    ],
)
def test_a_flipped_bit_is_refused_by_the_reader(folder, name, read):
    whole, rng, dataset = (folder / name).read_bytes(), np.random.default_rng(0), Dataset(folder)
    for _ in range(50):
        (folder / name).write_bytes(flipped(whole, rng))
        with pytest.raises(UserError, match=f"{name} is damaged"):
            read(dataset)


def test_the_index_is_read_once_but_anew_by_an_audit_or_another_process(folder):
    index = (dataset := Dataset(folder)).index()
    (folder / "index.parquet").write_bytes(b"damaged")
    assert dataset.index() == index
    assert "index.parquet is damaged" in audit_datasets([dataset], map_here).problems[0].message
    with pytest.raises(UserError, match=r"index\.parquet is damaged"):
        pickle.loads(pickle.dumps(dataset)).index()


def test_a_cut_list_of_splits_is_refused(folder):
    assert_cuts_are_refused(folder)


def test_no_flipped_bit_changes_what_the_description_says(built):
    whole, rng = (built / "dataset.json").read_bytes(), np.random.default_rng(0)
    lowered = [whole.replace(b'"format_version": 4', b'"format_version": %d' % number) for number in (0, 1, 2, 3)]
    for data in (*lowered, b"[" * 100_000, b"[]", b"", *(flipped(whole, rng) for _ in range(1000))):
        try:
            assert decode_description(data, "it") == parse_description(json.loads(whole))
        except UserError as error:
            assert str(error).startswith(("it is damaged", "it has format 7"))


def test_white_space_and_names_that_are_not_utf_8_keep_the_checksum(built):
    values = json.loads((built / "dataset.json").read_bytes())
    values["recipe"]["root"] = values["encoders_note"] = "/caf\udce9/说"
    values["skipped"] = {"silent": {"count": 1, "files": ["caf\udce9"]}}
    data = encode_json(with_checksum(values))
    assert decode_description(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"), "it") == parse_description(
        with_checksum(values)
    )


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"fingerprints"', '"hashes"', "it lacks the key fingerprints"),
        ('"joins"', '"links"', "it lacks the key joins"),
        ('"is_test_set"', '"tested"', "it lacks the key splits.train.is_test_set"),
        ('"disjoint"', '"apart"', "it lacks the key recipe.splits.disjoint"),
        ('"sample_rate": 16000', '"sample_rate": "fast"', "recipe.sample_rate: Input should be a valid integer"),
        ('"path": "train/', '"path": "../', "is not a path inside the dataset"),
        ('"split": "test"', '"split": "tests"', "shards of tests, which is none of its splits"),
    ],
)
def test_a_wrong_key_is_named(folder, version, old, new, cause):
    path = rewrite_records(folder, lambda description: description.update(format_version=version)) / "dataset.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=rf"dataset\.json is damaged.*{cause}"):
        Dataset(folder)


def test_a_recipe_that_would_not_load_today_still_opens(folder, recipe, executor):
    def change(description):
        description["recipe"]["sources"][0]["corpus"] = "this:Source"
        description["recipe"]["mix"] |= {"copies": 10**9, "retired": True}

    dataset = Dataset(rewrite_records(folder, change))
    assert b"retired: true" in render_report(dataset) and audit_datasets([dataset], map_here).is_sound
    with pytest.raises(UserError, match="built from another recipe"):
        build_dataset(recipe, folder, executor)
    assert "this" not in sys.modules


def test_any_name_comes_back_from_the_list_of_splits(folder):
    rows = [("speaker", f"talk:anna{end}", "train") for end in ("\r", "\n", "\r\n", ',"', " ", "\x85")]
    (folder / "splits.csv").write_bytes(encode_groups(rows))
    assert Dataset(rewrite_records(folder)).groups() == rows


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_released_formats_open_and_refuse_what_their_counts_contradict(version, released_dataset):
    old = released_dataset(version)
    stored, dataset = file_bytes(old), Dataset(old)
    assert dataset.description.format_version == version and len(dataset.index()) == 16
    assert all(recording.sha256 for recording in recordings_of(dataset))
    assert audit_datasets([dataset], map_here).is_sound
    assert (b"Not audited" if version == 1 else b"Passed its audit when it was built") in render_report(dataset)
    assert file_bytes(old) == stored
    assert_cuts_are_refused(old)
    first, *rows = pq.read_table(io.BytesIO(stored["index.parquet"])).to_pylist()
    for changed in ([], [{**first, "num_samples": first["num_samples"] + 1}], [{**first, "split": "test"}]):
        pq.write_table(pa.Table.from_pylist(changed + rows), old / "index.parquet")
        with pytest.raises(UserError, match=r"index\.parquet is damaged"):
            Dataset(old).index("valid", ["key"])
