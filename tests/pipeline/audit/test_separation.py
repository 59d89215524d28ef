import json
import pickle
import re

import numpy as np
import pytest

from noisemill.pipeline.audit.separation import CosineTally, table_rows
from support import read_samples

PERCENTILES = {"p5": 0.05, "median": 0.5, "p95": 0.95}


def at_cosines(cosines):
    """Vectors of several lengths, with these cosines to (1, 0)."""
    cosines = np.asarray(cosines, float)
    return np.stack([cosines, np.sqrt(1 - cosines**2)], axis=1) * np.arange(1, len(cosines) + 1)[:, None]


def tally_of(*samples):
    """Each is its positives' cosines, its negatives', and its metadata."""
    tally = CosineTally()
    for positives, negatives, metadata in samples:
        vectors = {"positives": at_cosines(positives), "negatives": at_cosines(negatives)}
        tally.add({"speaker": "a", "snr_db": 3, **metadata}, {"speaker": np.array([3.0, 0]), **vectors})
    return tally


def error_rate_by_search(positives, negatives):
    thresholds = np.concatenate([positives, negatives])[:, None]
    return np.maximum((positives < thresholds).mean(axis=1), (negatives >= thresholds).mean(axis=1)).min()


@pytest.mark.parametrize(
    ("positives", "negatives", "error_rate"),
    [
        ([0.8, 0.9], [0.1, 0.2], 0),
        ([0.1, 0.2], [0.8, 0.9], 1),
        ([1, 1], [1, 1, 1], 0.5),
        ([0.3, 0.7, 0.8, 0.9], [-0.5, 0, 0.2, 0.5], 0.25),
        ([0.999999, 0.999998], [0.999996, 0.999995], 0),
    ],
)
def test_known_error_rates(positives, negatives, error_rate):
    separation = tally_of((positives, negatives, {})).summarise()
    assert separation["overall"]["equal_error_rate"] == error_rate
    assert separation["separates"] is (error_rate == 0) is ("NOT" not in separation["statement"])


def test_each_snr_has_its_own_figures():
    apart, alike = ([0.9], [0.1]), ([0.5], [0.5])
    snrs = [{"snr_db": snr_db} for snr_db in (None, 90, 5, 4.99, 0, *[12] * 20)]
    clean = {"snr_db": None, "mixture": "clean"}
    separation = tally_of(*((*apart, snr) for snr in [clean, *snrs]), (*alike, {"snr_db": -40})).summarise()
    assert [(band["band"], band["anchors"], band["equal_error_rate"]) for band in separation["by_snr"]] == [
        ("below -10", 1, 0.5),
        ("0 to 5", 2, 0),
        ("5 to 10", 1, 0),
        ("10 to 15", 20, 0),
        ("30 or more", 1, 0),
        ("clean", 1, 0),
        ("not given", 1, 0),
    ]
    assert separation["separates"] and separation["statement"].endswith("miss it: below -10.")


def test_embeddings_that_hear_only_the_noise_do_not_separate():
    rng = np.random.default_rng(0)
    samples = [(rng.uniform(0.7, 0.9, 2), rng.uniform(0, 0.2, 8), {"speaker": str(number)}) for number in range(100)]
    separation = tally_of(*samples).summarise()
    assert separation["overall"]["equal_error_rate"] == 0
    assert separation["overall"]["control_equal_error_rate"] == pytest.approx(0.5, abs=0.02)
    assert separation["separates"] is False and "do NOT separate" in separation["statement"]


def test_a_speaker_is_not_their_own_control():
    samples = [([0.9], [0.1], {"speaker": speaker}) for speaker in "aabbb"]
    assert tally_of(*samples).summarise()["overall"]["controls"]["pairs"] == 1


def test_without_one_kind_or_both():
    assert tally_of(([], [], {})).summarise() is None
    for sample, lacking in ((([0.5], [], {}), "negatives"), (([], [0.5], {}), "positives")):
        separation = tally_of(sample).summarise()
        assert separation["separates"] is None and f"With no {lacking}" in separation["statement"]
        assert table_rows(separation)[-1].count("0.500") == 2


def test_a_tally_stays_small_and_exact_in_any_order():
    rng = np.random.default_rng(0)
    # As many pairs as 750 hours have, with a known overlap.
    shards = [tally_of((rng.uniform(0, 1, 12_000), rng.uniform(-0.6, 0.4, 48_000), {})) for _ in range(60)]
    forward, backward = CosineTally(), CosineTally()
    for first, last in zip(shards, reversed(shards), strict=True):
        forward.update(first)
        backward.update(last)
    assert len(pickle.dumps(forward)) < 300_000
    assert forward.summarise() == backward.summarise()
    assert forward.summarise()["overall"]["equal_error_rate"] == pytest.approx(0.2, abs=0.002)


def test_the_audit_gives_the_figures_of_the_shards(light_dataset, command, tmp_path):
    result = command("audit", light_dataset.folder, "--json", tmp_path / "audit.json")
    separation = json.loads((tmp_path / "audit.json").read_text())["datasets"][0]["groupings"]
    assert result.returncode == 0 and separation["statement"] in result.stdout
    assert all(re.search(r"\s+".join(row).strip(), result.stdout) for row in table_rows(separation))
    samples = read_samples(light_dataset.folder)
    assert [band["band"] for band in separation["by_snr"]] == [f"{low} to {low + 5}" for low in range(-5, 20, 5)]
    for band, low, high in (
        (separation["overall"], -5, 21),
        *((band, low, low + 5) for band, low in zip(separation["by_snr"], range(-5, 20, 5), strict=True)),
    ):
        chosen = [sample for sample in samples if low <= sample["json"]["snr_db"] < high]
        cosines = {
            kind: np.array(
                [
                    vector @ sample["speaker"] / np.linalg.norm(vector) / np.linalg.norm(sample["speaker"])
                    for sample in chosen
                    for vector in sample[kind]
                ]
            )
            for kind in ("positives", "negatives")
        }
        for kind, values in cosines.items():
            expected = {name: np.quantile(values, share, method="inverted_cdf") for name, share in PERCENTILES.items()}
            assert band[kind] == pytest.approx({"pairs": len(values), **expected}, abs=1e-4)
        assert band["equal_error_rate"] == pytest.approx(error_rate_by_search(*cosines.values()), abs=0.01)
    assert sum(separation["histogram"]["pairs"]["negatives"]) == 3 * len(samples)
