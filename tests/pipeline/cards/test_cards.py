import io
import json
import os
import pickle
import shutil
import subprocess
import sys

import manual
import numpy as np
import pytest
import soundfile
import yaml
from markdown_it import MarkdownIt
from rewriting import rewrite_records

from noisemill import pipeline
from noisemill.common.errors import UserError
from noisemill.pipeline import Dataset
from noisemill.pipeline.building.output.completion import CompletionMarker, write_marker
from noisemill.pipeline.building.output.locks import UNFINISHED
from noisemill.pipeline.cards.dataset_card import LOADING, write_dataset_card
from noisemill.pipeline.cards.hub_layout import hub_split_names
from noisemill.pipeline.cards.licences import hub_licences, rank_licences
from noisemill.pipeline.cards.markdown import table, text, write_card
from noisemill.recipes.corpora import PUBLIC_CORPORA
from noisemill.recipes.distortions import DISTORTIONS
from noisemill.recipes.loading import load_recipe
from support import LIGHT_ENCODERS, RATE, hiss, read_samples, recipe_for, source, voice, write

MARKUP = "a | *b* _c_ `d` <img src=x> [e](f) ![g](h) &amp; ~~i~~ \\| $j$ www.k.org http://l.org\n---\n# m\n```"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def ranked(*licences):
    return rank_licences(
        {"name": f"s{n}", "corpus": "folder", "licence": licence} for n, licence in enumerate(licences)
    )


def test_the_strictest_licence_is_first_and_none_is_guessed():
    order = [None, "CC BY 4.0, for research only", "CC-BY-NC-ND-4.0", "cc by-nc 4.0", "CC BY-SA 3.0", "MIT", "CC0"]
    found = ranked(*reversed(order))
    assert [licence["licence"] for licence in found] == ["unknown", *order[1:]]
    assert " ".join(hub_licences(found)) == "unknown other cc-by-nc-nd-4.0 cc-by-nc-4.0 cc-by-sa-3.0 mit cc0-1.0"
    assert hub_licences(ranked(" ")) == ["unknown"] and hub_licences(ranked("none")) == ["other"]


def test_the_public_corporas_licences_are_known_unless_they_go_by_origin():
    for corpus in PUBLIC_CORPORA.values():
        licence = corpus.model_fields["licence"].default
        assert (ranked(licence)[0]["id"] == "other") == licence.startswith("By origin")


def test_a_users_text_stays_text():
    cells = [token for token in PARSER.parse(table(["one", "two"], [[text(MARKUP), "x"]])) if token.type == "inline"]
    assert [[token.type for token in cell.children] for cell in cells] == [["text"]] * 4
    assert cells[2].children[0].content == " ".join(MARKUP.split())
    assert text("\x1b[2J\udc80").isprintable()


def test_a_users_readme_is_never_lost(tmp_path):
    readme, beside = tmp_path / "README.md", tmp_path / "README.noisemill.md"
    assert write_card(tmp_path, {"a": 1}, ["first"]) == write_card(tmp_path, {"a": 1}, ["second"]) == readme
    for edited in (readme.read_text().replace("second", "mine"), readme.read_text() + "More.\n", "Mine.\n", ""):
        readme.write_text(edited)
        assert write_card(tmp_path, {"a": 1}, ["third"]) == beside and readme.read_text() == edited
    beside.write_text("Mine too.")
    assert write_card(tmp_path, {"a": 1}, ["fourth"]) is None and beside.read_text() == "Mine too."


def test_split_names_are_those_that_datasets_allows():
    assert list(hub_split_names(["a-b", "a_b", "All", "c-d"]).values()) == ["a_b_", "a_b", "All_", "c_d"]


def test_info_on_an_unfinished_dataset_and_on_none(tmp_path):
    with pytest.raises(UserError, match="not a finished dataset"):
        pipeline.info(tmp_path)
    (tmp_path / UNFINISHED).touch()
    write_marker(tmp_path, CompletionMarker("plan", {"path": "train/train-000000.tar"}))
    assert pipeline.info(tmp_path) == {
        "kind": "dataset",
        "is_finished": False,
        "shards": 1,
        "total_shards": None,
        "stage": None,
        "is_alive": False,
        "last_error": None,
    }


@pytest.fixture(scope="module")
def varied(made_once, corpus, request):
    """Every distortion and kind of mixture, pairs with and without references, and each way to store an embedding."""
    from noisemill.pipeline.building.builder import build_dataset

    def fill(folder):
        for seed, path in enumerate(["noisy/a.wav", "clean/a.wav", "noisy/b.wav"]):
            write(folder / path, voice(1.2, 500 + seed // 2) + ("noisy" in path) * 0.3 * hiss(1.2, 500 + seed))
        rows = [
            "path,clean,speaker,test_set,mood",
            "noisy/a.wav,clean/a.wav,p1,with-refs,calm",
            "noisy/b.wav,,p2,real,",
        ]
        (folder / "pairs.csv").write_text("\n".join(rows))
        pairs = source("given", "pairs", corpus="table", path=str(folder / "pairs.csv"), licence=MARKUP)
        distortions = {kind: {"probability": 0.4} for kind in DISTORTIONS.ours}
        distortions["audiomentations"] = [{"transform": "TanhDistortion", "probability": 0.4}]
        shares = {f"{kind}_probability": 0.15 for kind in ("babble", "clean", "noise_only")}
        recipe = recipe_for(
            folder,
            corpus,
            sources=[source("speech", licence="CC BY-NC 4.0", language="no"), source("noise"), source("rir"), pairs],
            embeddings={**LIGHT_ENCODERS, "semantic": {"encoder": "whisper", "storage": "uint8"}},
            mix={"copies": 2, "speed": [0.9, 1.1], "distortions": distortions, **shares},
            groups={"positives": 1, "negatives": 2},
            splits={"fractions": {"train": 0.6, "test": 0.4}},
            shards={"samples": 12, "remixable": True},
        )
        build_dataset(recipe, folder / "dataset", request.getfixturevalue("executor"))

    return Dataset(made_once("varied", fill) / "dataset")


@pytest.mark.slow
def test_the_card_states_the_dataset_wherever_it_lies_and_how_to_build_it(varied, tmp_path):
    card = (varied.folder / "README.md").read_text()
    _, front_matter, body = card.split("---\n", 2)
    keys = yaml.safe_load(front_matter)
    assert (keys["license"], keys["language"]) == (["unknown", "other", "cc-by-nc-4.0"], ["no"])
    tokens = PARSER.parse(body)
    cells = [token.children[0].content for token in tokens if token.type == "inline" and token.children]
    assert cells.index("unknown") < cells.index(" ".join(MARKUP.split())) < cells.index("CC BY-NC 4.0")
    assert f"{len(varied.index('train'))}" == cells[cells.index("train") + 1] and "found the shards sound" in body
    [recipe] = [token.content for token in tokens if token.info == "yaml"]
    (tmp_path / "recipe.yaml").write_text(recipe)
    assert load_recipe(tmp_path / "recipe.yaml") == load_recipe(varied.folder.parent / "recipe.yaml")
    moved = shutil.copytree(varied.folder, tmp_path / "moved", ignore=shutil.ignore_patterns("*.tar", "README.md"))
    assert write_dataset_card(Dataset(moved)).read_text() == card


@pytest.mark.slow
def test_info_fits_a_screen_and_imports_nothing_heavy(varied, tiny_run):
    code = "import sys; from noisemill.cli.main import app\n"
    code += "for folder in sys.argv[1:]: app(['info', folder], standalone_mode=False); print('=====')\n"
    command = [sys.executable, "-c", code + "print(*sys.modules)", varied.folder, tiny_run]
    dataset, run, modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("=====")
    assert not {"torch", "ray", "lhotse", "scipy", "av", "noisemill.recipes.schema"} & set(modules.split())
    assert "34 samples" in dataset and "audit passed" in dataset and "a finished run of 6 steps" in run
    assert all(len(printed.splitlines()) <= 24 for printed in (dataset, run))


LOAD = """
import pickle, sys, datasets
folder, other, short, out = sys.argv[1:]
loaded = [datasets.load_dataset(folder, streaming=True), datasets.load_dataset(folder), datasets.load_dataset(other)]
found = [{split: list(rows) for split, rows in own.items()} for own in loaded]
audio = loaded[1]["train"].cast_column("noisy.flac", datasets.Audio(decode=False))
assert audio[0]["noisy.flac"]["bytes"] == found[1]["train"][0]["noisy.flac"]
try:
    datasets.load_dataset(short)
except datasets.exceptions.NonMatchingSplitsSizesError:
    pickle.dump(found, open(out, "wb"))
"""


@pytest.mark.slow
def test_hugging_face_datasets_loads_every_split_as_it_was_written(varied, tmp_path):
    # Another version, in a folder of the same name and with the same counts, must not come from the first's cache.
    other, short = (shutil.copytree(varied.folder, tmp_path / name / "dataset") for name in ("other", "short"))
    first, second = sorted(other.glob("train/*.tar"))[:2]
    for old, new in ((first, tmp_path / "held"), (second, first), (tmp_path / "held", second)):
        old.rename(new)
    write_dataset_card(Dataset(rewrite_records(other, lambda description: description["shards"].reverse())))
    (short := short.rename(short.with_name("short"))).joinpath("train/train-000001.tar").unlink()
    offline = {"HF_DATASETS_OFFLINE": "1", "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache"), "USE_TORCH": "0"}
    offline["HF_DATASETS_CACHE"] = str(tmp_path / "cache/datasets")
    arguments = varied.folder, other, short, tmp_path / "found"
    [example] = [code for code in manual.blocks(manual.ROOT / "docs/loading.md", "python") if "load_dataset" in code]
    code = LOAD + (example + LOADING).replace('"data/v1"', "folder").replace('"FOLDER"', "folder")
    subprocess.run([sys.executable, "-c", code, *arguments], env=os.environ | offline, check=True)
    streamed, cached, swapped = pickle.loads((tmp_path / "found").read_bytes())

    assert [row["__key__"] for row in swapped["train"]] == [
        sample["json"]["key"] for sample in read_samples(other, "train")
    ]
    index = varied.index()
    assert {kind for kinds in index["distortions"].to_pylist() for kind in kinds} == set(DISTORTIONS.ours)
    assert set(index["mixture"].to_pylist()) == {"noisy", "clean", "noise_only"}
    assert any(index["babble_speakers"].to_pylist())
    assert list(streamed) == list(cached) == [name.replace("-", "_") for name in varied.splits]
    for split in varied.splits:
        samples = read_samples(varied.folder, split)
        for loaded in (streamed, cached):
            for row, sample in zip(loaded[split.replace("-", "_")], samples, strict=True):
                assert_same_sample(row, sample)


def assert_same_sample(row, sample):
    members = {name.partition(".")[0]: member for name, member in row.items() if name[0] != "_" and member is not None}
    assert members.keys() == sample.keys()
    for name, member in members.items():
        if name == "json":  # `datasets` keeps ten decimal places.
            (shape, numbers), (expected_shape, expected) = map(numbers_apart, (member, sample[name]))
            assert shape == expected_shape and numbers == pytest.approx(expected, abs=1e-9)
        elif isinstance(member, bytes):
            audio, rate = soundfile.read(io.BytesIO(member))
            assert rate == RATE and np.array_equal(audio, sample[name])
        else:
            assert np.array_equal(np.ravel(member), sample[name].ravel()) and len(member) == len(sample[name])


def numbers_apart(values):
    numbers = []
    return json.loads(json.dumps(values), parse_float=lambda number: numbers.append(float(number))), numbers
