"""Each distortion by itself, and how a plan draws them."""

import random
from collections import Counter

import numpy as np
import pytest
from scipy.signal import correlate, welch

from noisemill.common.errors import UserError
from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.samples.distorting import Size, apply_distortions, draw_distortions, find_contradiction
from noisemill.pipeline.samples.distortions import Band, BandLimit, Clipping, Codec, Equalisation
from noisemill.pipeline.samples.mixing import WHOLE_SAMPLE, meters_for, mix, mix_distorted
from noisemill.pipeline.samples.plan import SplitPlanner
from noisemill.recipes.distortions import Distortions
from noisemill.recipes.loading import load_recipe
from noisemill.recipes.schema import Recipe
from support import RATE, decibels, hiss, made_up_clips, made_up_recipe, split_up, voice

KINDS = ["equalisation", "clipping", "band_limit", "codec", "packet_loss"]
RESAMPLERS = ["soxr_hq", "soxr_lq", "polyphase", "fft"]
FORMATS = ["mp3", "vorbis", "opus", "gsm", "mulaw"]
VARIANTS = [
    *({kind: {}} for kind in ("equalisation", "clipping", "packet_loss")),
    *({"band_limit": {"bandwidth_hz": [1000, 3500], "resamplers": [name]}} for name in RESAMPLERS),
    *({"codec": {"formats": [name], "quality": [0, 0.3]}} for name in FORMATS),
]


def draw(seed, size=(4 * RATE, RATE), **kinds):
    always = {kind: {"probability": 1, **keys} if kind in KINDS else keys for kind, keys in kinds.items()}
    return draw_distortions(Distortions.model_validate(always), Size(*size), seed)


def lag(audio, reference):
    return int(correlate(audio, reference).argmax()) - len(reference) + 1


def response_db(effect, hertz):
    noise = hiss(4)
    (frequencies, before), (_, after) = (
        welch(audio, RATE, nperseg=1024) for audio in (noise, effect.apply(noise, RATE)[0])
    )
    return np.interp(hertz, frequencies, 10 * np.log10(after / before))


def plan(**keys):
    recipe = made_up_recipe(splits={"fractions": {"train": 1}}, **keys)
    planner = SplitPlanner(split_up(made_up_clips(20, 5, 5), recipe)[0], recipe)
    return [sample for slots in planner.shards() for sample in planner.plan(slots)]


@pytest.mark.parametrize("kinds", VARIANTS, ids=str)
@pytest.mark.parametrize(("rate", "seconds"), [(8000, 0.2), (16000, 1.003), (22050, 0.7), (44100, 0.51), (96000, 0.3)])
def test_length_lag_level_and_repeatability(kinds, rate, seconds):
    audio = voice(seconds, rate, rate) + 0.3 * hiss(seconds, rate, rate)
    original, results = audio.copy(), []
    for global_seed in (1, 2):
        random.seed(global_seed), np.random.seed(global_seed)
        results.append(apply_distortions(draw(rate, (len(audio), rate), **kinds), audio, rate))
        assert (random.random(), np.random.random()) == (
            random.Random(global_seed).random(),
            np.random.RandomState(global_seed).random(),
        )
    (distorted, records), (again, records_again) = results
    assert np.array_equal(distorted, again) and records == records_again
    assert np.array_equal(audio, original)
    assert [record["kind"] for record in records] == list(kinds)
    assert len(distorted) == len(audio) and lag(distorted, audio) == 0
    assert -45 < decibels(distorted - audio, audio) < 0 and -6 < decibels(distorted, audio) < 1


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("rate", [16000, 48000])
def test_codecs_keep_real_speech_in_time(real_audio, name, rate):
    for path, quality in zip(sorted(real_audio.glob("speech/*/*.flac"))[::20], (0, 0.4, 1), strict=False):
        speech = read_whole(str(path), rate)[0][: 2 * rate].astype(float)
        assert lag(Codec(name, quality).apply(speech, rate)[0], speech) == 0


@pytest.mark.parametrize("name", FORMATS[:3])
def test_a_codec_of_higher_quality_changes_less(name):
    audio = voice(1)
    errors = [decibels(Codec(name, quality).apply(audio, RATE)[0] - audio, audio) for quality in (0, 0.5, 1)]
    assert errors[0] > errors[1] > errors[2] and errors[0] > errors[2] + 6


@pytest.mark.parametrize("name", FORMATS[3:])
def test_telephone_codecs_end_at_4_khz(name):
    assert response_db(Codec(name, None), 1000) > -4 and response_db(Codec(name, None), 4500) < -60


@pytest.mark.slow
def test_a_long_recording_passes_through_vorbis():
    assert len(Codec("vorbis", 0).apply(hiss(200), RATE)[0]) == 200 * RATE


@pytest.mark.parametrize("resampler", RESAMPLERS)
def test_a_band_limit_passes_what_is_below_and_removes_what_is_above(resampler):
    effect = BandLimit(3000, resampler)
    assert np.abs(response_db(effect, range(100, 2000, 100))).max() < 0.5
    assert response_db(effect, range(3750, 8000, 100)).max() < -50


def test_only_bandwidths_that_remove_something_are_drawn():
    def drawn(rate, **keys):
        return {draw(seed, (rate, rate), band_limit=keys)[0].bandwidth_hz for seed in range(300)}

    assert drawn(16000) == {4000} and drawn(48000) == {4000, 8000, 11025, 12000, 16000, 22050}
    assert drawn(16000, bandwidth_hz=[7800, 20000]) == {7800, 7850, 7900, 7950}
    assert drawn(16000, bandwidth_hz=[3000, 3100]) == {3000, 3050, 3100}
    assert drawn(16000, bandwidth_hz=3333) == {3333}


def test_equalisation_has_the_curve_that_it_records():
    effect = Equalisation((Band(500, 9, 1), Band(4000, -12, 0.5)))
    shaped, measured = effect.apply(hiss(4), RATE)
    assert decibels(shaped, hiss(4)) == pytest.approx(0, abs=0.01)
    response = response_db(effect, [500, 500 * 2**0.5, 1600, 4000, 4000 * 2**0.25]) - measured["makeup_db"]
    np.testing.assert_allclose(response, [9, 4.5, 0, -12, -6], atol=0.3)


def test_clipping_flattens_its_quantiles_and_nothing_else():
    audio = voice(1)
    clipped, measured = Clipping(0.02, 0.9).apply(audio, RATE)
    assert (np.mean(clipped == clipped.min()), np.mean(clipped == clipped.max())) == pytest.approx(
        (0.02, 0.1), abs=1e-3
    )
    assert measured["clipped_samples"] == np.sum(clipped != audio) == pytest.approx(0.12 * RATE, abs=2)


def test_clipping_leaves_something_of_a_mostly_silent_sample():
    audio = np.pad(voice(0.2), RATE)
    assert np.corrcoef(Clipping(0.1, 0.9).apply(audio, RATE)[0], audio)[0, 1] > 0.5


@pytest.mark.parametrize("seed", range(30))
def test_packets_are_lost_whole_at_the_rate_and_in_bounded_bursts(seed):
    rng = np.random.default_rng(seed)
    audio, rate, longest = 1 + hiss(rng.uniform(0.1, 9)), rng.choice([0.01, 0.2, 0.5]), int(rng.choice([1, 10]))
    [effect] = draw(seed, (len(audio), RATE), packet_loss={"rate": rate, "max_burst": longest})
    received = effect.apply(audio, RATE)[0]
    bursts = np.flatnonzero(np.diff(received == 0, prepend=False, append=False)).reshape(-1, 2)
    assert bursts.tolist() == list(map(list, effect.lost)) and not (bursts % 320).any()
    assert np.array_equal(received[received != 0], audio[received != 0])
    lengths, packets = np.diff(bursts) / 320, len(audio) // 320
    assert lengths.max() <= longest and abs(lengths.sum() - rate * packets) <= 1
    assert effect.rate == pytest.approx(lengths.sum() / packets, abs=1e-4)


@pytest.mark.parametrize("seed", range(60))
def test_any_chain_has_its_level_never_clips_and_passes_the_audit(seed):
    rng = np.random.default_rng(seed)
    speech = np.pad(voice(rng.uniform(0.1, 0.5), seed), (0, rng.choice([0, RATE])))
    kinds = {kind: {"probability": 0.5} for kind in KINDS}
    kinds["band_limit"] |= {"bandwidth_hz": [500, 8000]}
    effects, level_dbfs = draw(seed, (len(speech), RATE), **kinds), rng.uniform(-70, 0)
    noise = np.resize(hiss(2, seed), len(speech))
    mixture = mix_distorted(
        speech,
        speech,
        noise,
        rng.uniform(-5, 20),
        level_dbfs,
        WHOLE_SAMPLE,
        lambda audio: apply_distortions(effects, audio, RATE),
    )
    peak = max(np.abs(audio / 32768).max() for audio in (mixture.noisy, mixture.clean))
    assert peak < 0.991 and (peak > 0.989 or mixture.level_dbfs == pytest.approx(level_dbfs, abs=0.1))
    for last in mixture.distortions[-1:]:
        assert find_contradiction(last, mixture.noisy, RATE) is None


@pytest.mark.parametrize(("snr_over", "expected_db"), [("sample", 10), ("active_speech", 3.98), ("active_both", 6.99)])
def test_snr_over_active_stretches(snr_over, expected_db):
    """The speech is heard for a quarter of the sample, and the noise for half."""
    speech, noise = np.pad(hiss(0.512, 1), (0, 3 * 8192)), np.pad(hiss(1.024, 2), (2 * 8192, 0))
    mixture = mix(speech, speech, noise, 10, -30, meters_for(snr_over, RATE))
    clean = mixture.clean.astype(float)
    assert mixture.snr_db == 10 and decibels(clean, mixture.noisy - clean) == pytest.approx(expected_db, abs=0.02)


def test_kinds_come_at_their_probabilities_in_any_order_and_positives_draw_their_own():
    shares = {"clipping": 0.2, "codec": 0.5, "packet_loss": 1, "equalisation": 0}
    samples = plan(mix={"copies": 10, "distortions": {kind: {"probability": share} for kind, share in shares.items()}})
    for drawn in ([sample.mixture for sample in samples], [sample.positives[1] for sample in samples]):
        chains = [tuple(effect.kind for effect in mixture.distortions) for mixture in drawn]
        counts = Counter(kind for chain in chains for kind in chain)
        assert {kind: counts[kind] / len(chains) for kind in shares} == pytest.approx(shares, abs=0.05)
        assert len({chain for chain in chains if len(chain) == 3}) == 6
    assert (
        np.mean([len({mix.distortions for mix in (sample.mixture, *sample.positives)}) == 3 for sample in samples])
        > 0.99
    )


def test_a_chain_keeps_its_order_and_at_most_favours_no_kind():
    chains = [draw(seed, order="chain", at_most=2, **{kind: {} for kind in KINDS}) for seed in range(200)]
    positions = Counter(tuple(list(KINDS).index(effect.kind) for effect in chain) for chain in chains)
    assert len(positions) == 10 and all(first < second for first, second in positions)


def test_each_new_key_changes_the_plan_and_leaves_the_other_draws_alone():
    plain = plan()
    clipping = {"clipping": {"probability": 1}}
    changes = [
        {"snr_over": "active_speech"},
        {"noises": 2},
        {"noises": 2, "extra_noise_db": 3},
        {"distortions": clipping},
    ]
    plans = [plan(mix=change) for change in (*changes, {"distortions": {**clipping, "codec": {"probability": 1}}})]
    for before, *changed in zip(plain, *plans, strict=True):
        assert len({sample.checksum() for sample in (before, *changed)}) == 6
        for sample in changed:
            for ours, theirs in zip(
                (sample.mixture, *sample.positives), (before.mixture, *before.positives), strict=True
            ):
                assert ours[:6] == theirs[:6]
        assert changed[3].mixture.distortions[0] in changed[4].mixture.distortions


def test_further_noises_are_of_other_groups_while_there_are_any():
    noises = [sample.mixture.noises for sample in plan(mix={"copies": 5, "noises": [1, 7]})]
    assert {len(of_sample) for of_sample in noises} == set(range(1, 8))
    assert all(len({noise.clip.group for noise in of_sample}) == min(len(of_sample), 5) for of_sample in noises)
    assert all(
        of_sample[0].gain_db == 0 and all(-10 <= noise.gain_db <= 0 for noise in of_sample) for of_sample in noises
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("mix.distortions.equalization={}", "equalization: unknown key. Did you mean equalisation"),
        ("mix.distortions.clipping.probability=30", "clipping.probability: should be less than or equal to 1"),
        ("mix.distortions.clipping=0.5", "clipping: should hold keys and values"),
        ("mix.distortions.packet_loss.rate=[5, 25]", r"packet_loss.rate: 5 is out of range. Use .* 0.001 to 0.5"),
        ("mix.distortions.codec.formats=[aac]", "formats.0: should be 'mp3', "),
        ("mix.distortions.band_limit.bandwidth_hz=8000", "mix.distortions.band_limit.bandwidth_hz: .* remove nothing"),
        ("splits.mix.test.distortions.band_limit.bandwidth_hz=8000", "splits.mix.test.distortions.band_limit"),
        ("mix.distortions.codec=", "codec: is empty. For its defaults, write"),
        ("mix.noises=1.5", "mix.noises: this is a count"),
        ("mix.noises=0", "mix.noises: 0 is out of range"),
    ],
)
def test_mistakes_name_their_key(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe("folders", [override])


def test_a_split_inherits_or_replaces_the_distortions_and_the_stored_recipe_says_the_same():
    recipe = load_recipe("universal", ["splits.mix={valid: {snr_db: 3}, test: {distortions: {codec: {}}}}"])
    assert recipe.mix_of("valid").distortions == recipe.mix.distortions and len(recipe.mix.distortions.chosen) == 6
    assert list(recipe.mix_of("test").distortions.chosen) == ["codec"]
    assert Recipe.model_validate_json(recipe.model_dump_json()).model_dump_json() == recipe.model_dump_json()
