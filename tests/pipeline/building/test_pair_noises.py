"""The noise within a provided pair does not cross a dataset's own splits."""

import pytest

from noisemill.common.errors import UserError
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.sources import pair_noises, survey
from noisemill.pipeline.building.sources.holdings import holdings_of_recipe
from noisemill.pipeline.dataset.provenance.leaks import find_leaks
from noisemill.training import check
from support import HERE, RATE, description_of, hiss, map_here, recipe_for, source, voice, write

FRACTIONS = {"train": 0.6, "test": 0.4}


@pytest.fixture
def recipe(tmp_path):
    """Noise files 0 to 4, and pairs that are given as a name, the number of their noise, and a test set."""

    def make(pairs, **splits):
        root, lines = tmp_path / "audio", ["path,clean,speaker,test_set"]
        for number in range(5):
            write(root / f"speech/s{number}/a.wav", voice(1.5, number))
            write(root / f"noise/n{number}/a.wav", hiss(6, number))
        for seed, (name, noise, test_set) in enumerate(pairs, start=500):
            write(root / f"clean/{name}.wav", clean := voice(4, seed))
            write(root / f"{name}.wav", 0.7 * (clean + 0.3 * hiss(6, noise)[seed : seed + 4 * RATE]))
            lines.append(f"{name}.wav,clean/{name}.wav,{name},{test_set}")
        (root / "pairs.csv").write_text("\n".join(lines))
        given = [source("given", "pairs", corpus="table", path="pairs.csv")] * bool(pairs)
        splits = {"fractions": FRACTIONS, "voices": None} | splits
        return recipe_for(tmp_path, root, sources=[source("speech"), source("noise"), *given], splits=splits)

    return make


@pytest.fixture
def build(executor, tmp_path, monkeypatch):
    monkeypatch.setattr("noisemill.pipeline.building.dataset_writer._write_report", lambda *_: None)
    return lambda recipe: build_dataset(recipe, tmp_path / "data", executor)[0]


@pytest.mark.slow
def test_what_holds_the_noise_of_an_official_test_set_is_left_out(recipe, build):
    pairs = [("a", 0, "official"), ("b", 9, "official"), ("same", 9, ""), ("other", 8, "")]
    dataset = build(recipe(pairs, disjoint=["speaker"]))
    assert description_of(dataset)["skipped"]["in_test_set"]["files"] == ["given/same.wav", "noise/n0/a.wav"]
    assert check(dataset.folder, dataset.folder).answer == "none"


def test_noise_files_go_where_the_training_pairs_that_hold_them_do(recipe):
    def tested_noises(table):
        return {row["group"] for row in table.to_pylist() if row["role"] == "noise" and "test" in row["splits"]}

    dealt = tested_noises(holdings_of_recipe(recipe([("a", 9, "")]), HERE).table)
    pairs = [(f"p{group[-1]}", int(group[-1]), "") for group in sorted(dealt)]
    holdings = holdings_of_recipe(recipe(pairs), HERE)
    assert dealt and dealt.isdisjoint(tested_noises(holdings.table))
    assert find_leaks([holdings], holdings).answer == "none"


def test_a_pin_that_would_part_them_is_refused_unless_noise_may_be_shared(recipe):
    pairs, pin = [("a", 1, "")], {"test": ["noise:n1"], "train": ["given:a"]}
    with pytest.raises(UserError, match=r"given/a\.wav and noise/n1/a\.wav hold the same noise.*splits\.disjoint"):
        holdings_of_recipe(recipe(pairs, pin=pin), HERE)
    holdings = holdings_of_recipe(recipe(pairs, pin=pin, disjoint=["speaker"]), HERE)
    assert [shared.group for shared in find_leaks([holdings], holdings).splits["test"].declared].count("noise:n1") == 1


@pytest.mark.slow
def test_the_audit_finds_what_check_does(recipe, build, monkeypatch):
    monkeypatch.setattr(survey, "find_pair_noises", lambda *_: (set(), {}))
    monkeypatch.setattr("noisemill.pipeline.audit.verdict.Audit.is_sound", True)
    dataset = build(recipe([("a", 0, "official"), ("b", 1, "")], pin={"train": ["noise:n0"], "test": ["noise:n1"]}))
    files = [pair for split in check(dataset.folder, dataset.folder).splits.values() for pair in split.leaks[0].files]
    assert sorted(files) == [("given/b.wav", "noise/n1/a.wav"), ("noise/n0/a.wav", "given/a.wav")]
    messages = sorted(problem.message for problem in audit_datasets([dataset], map_here).problems)
    assert [tuple(message.split()[:5:4]) for message in messages] == sorted(files)


@pytest.mark.slow
def test_a_dataset_without_pairs_compares_nothing_more(recipe, build, monkeypatch):
    monkeypatch.delattr(pair_noises, "match_fingerprints")
    monkeypatch.delattr("noisemill.pipeline.audit.verdict.find_leaks")
    assert build(recipe([])).splits == ["train", "test"]
