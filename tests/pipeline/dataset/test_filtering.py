"""Filters and fresh mixtures where features meet, on today's format and on the released one."""

import json

import pytest
from inline_ray import inline_executor
from rich.progress import Progress

import support
from noisemill.common.errors import UserError
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.dataset.exporting.export import export_dataset
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.training import ShardLoader

pytestmark = pytest.mark.slow

REFUSED = {"s0/0.flac", "s0/1.flac", "s3/1.flac"}
SECONDS = {f"s{speaker}/{take}.flac": 1.1 + 0.13 * speaker + 0.4 * take for speaker in range(8) for take in range(2)}
MIX = {
    "target": "reverberant",
    "noise_only_probability": 0.4,
    "babble_probability": 0.7,
    "babble_talkers": 1,
    "speed": [0.7, 1.4],
    "copies": 6,
}


def write_recipe(folder, **keys):
    root = support.write_corpus(folder / "sources")
    for path in ("steady/a.wav", "delayed/steady.wav"):
        support.write(root / "rir" / path, support.hiss(0.5, len(path)))
    rows = [f"{path},{path[:2]},{str(path not in REFUSED).lower()}" for path in SECONDS]
    (root / "speech/list.csv").write_text("\n".join(["path,speaker,consent", *rows]))
    speech = support.source("speech", corpus="table", path="speech/list.csv")
    splits = {
        "fractions": {"train": 1, "echoes": 0},
        "pin": {"echoes": ["speech:s6", "speech:s7", "noise:n0", "rir:steady"]},
    }
    keys = {"mix": MIX, "shards": {"remixable": True}, "splits": {**splits, "voices": None}, **keys}
    return support.write_recipe(
        folder / "recipe.yaml", root, sources=[speech, support.source("noise"), support.source("rir")], **keys
    )


@pytest.fixture
def dataset(request, made_once, released_3):
    def fill(folder):
        if request.param == "format 3":
            released_3("build", write_recipe(folder), "--out", folder / "dataset", "--workers", 1)
            return
        recipe = write_recipe(folder, shards={"remixable": request.param == "remixable"})
        with inline_executor() as executor:
            build_dataset(support.load_recipe(recipe), folder / "dataset", executor)

    return Dataset(made_once(f"filtered {request.param}", fill) / "dataset")


remixable = pytest.mark.parametrize("dataset", ["remixable", "format 3"], indirect=True)
stored = pytest.mark.parametrize("dataset", ["remixable", "shards only", "format 3"], indirect=True)


def served(dataset, split="train", **options):
    return [labels for batch in ShardLoader(dataset.folder, split, **options) for labels in batch.metadata]


def heard_in(labels):
    return {use["path"] for use in [*labels.get("babble", ()), *[labels["speech"]] * bool(labels["speaker"])]}


@remixable
@pytest.mark.parametrize("target", ["direct", "early", "reverberant"])
def test_only_a_reverberant_target_draws_an_rir_without_a_direct_path(dataset, target):
    mix = {"target": target, "reverb_probability": 1, "noise_only_probability": 0, "talker_probability": 1}
    uses = [use for labels in served(dataset, remix=True, mix=mix) for use in (labels["rir"], labels["talker"]["rir"])]
    usable = {f"{room}/a.wav" for room in support.ARRIVALS}
    assert {use["path"] for use in uses} == usable | ({"delayed/steady.wav"} if target == "reverberant" else set())
    if target != "reverberant":
        with pytest.raises(UserError, match=f"No RIR of the echoes split .* mix.target: {target} needs"):
            served(dataset, "echoes", remix=True, mix=mix)
    assert served(dataset, "echoes", remix=True, mix=mix | {"reverb_probability": 0})


@remixable
@pytest.mark.parametrize(
    ("where", "is_kept"),
    [
        ("speaker is distinct from 'speech:s1'", lambda path: path[:2] != "s1"),
        ("consent", lambda path: path not in REFUSED),
        ("duration_s > 1.55 and num_samples < 32000", lambda path: 1.55 < SECONDS[path] < 2),
        ("loudness_lufs < 0", lambda path: True),
    ],
)
def test_a_filter_of_fresh_mixtures_sees_the_speech_that_is_mixed(dataset, where, is_kept):
    index, fresh = dataset.index("train").to_pylist(), served(dataset, remix=True, where=where)
    assert sorted(labels["key"] for labels in fresh) == sorted(row["key"] for row in index if is_kept(row["path"]))
    assert any("babble" in labels for labels in fresh) and all(map(is_kept, set().union(*map(heard_in, fresh))))


@stored
@pytest.mark.parametrize(
    ("where", "unwanted"),
    [
        ("consent is not false", REFUSED),
        ("coalesce(speaker, '') not in ('speech:s1', 'speech:s2')", {p for p in SECONDS if p[1] in "12"}),
    ],
)
def test_no_filtered_speech_is_served_or_exported_in_stored_babble(dataset, where, unwanted, tmp_path):
    every = served(dataset)
    wanted = sorted(labels["key"] for labels in every if not heard_in(labels) & unwanted)
    assert any(heard_in(labels) & unwanted for labels in every if labels["speech"]["path"] not in unwanted)
    assert sorted(labels["key"] for labels in served(dataset, where=where)) == wanted
    export_dataset(dataset, tmp_path / "out", Progress(disable=True), ["train"], where=where)
    assert sorted(path.stem for path in (tmp_path / "out/train/noisy").iterdir()) == wanted


@pytest.mark.parametrize("remixable", [False, True])
def test_plan_and_build_count_the_same_things(command, tmp_path, remixable):
    recipe, out = (
        write_recipe(tmp_path, mix=MIX | {"copies": 2}, shards={"remixable": remixable}),
        tmp_path / "out",
    )
    planned = json.loads(command("plan", recipe, "--json").stdout)["estimated_bytes"]
    built = json.loads(command("build", recipe, "--out", out, "--json").stdout)["bytes"]
    for split, size in built.items():
        assert size == sum(
            path.stat().st_size for path in [*out.glob(f"{split}/*"), *out.glob(f"_remix/{split}.*.pcm")]
        )
    assert planned["train"] == pytest.approx(built["train"], rel=0.25)
