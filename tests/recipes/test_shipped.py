"""Whole builds: every shipped recipe on a miniature of the real corpora, the real pairs, tables and manifests."""

import csv
import itertools
import shutil
from collections import defaultdict

import numpy as np
import pytest
import soundfile
import soxr

import support
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.builder import build_dataset
from noisemill.recipes.corpora import PUBLIC_CORPORA
from noisemill.recipes.downloads.download import plan_downloads
from noisemill.recipes.loading import SHIPPED, load_recipe
from support import RATE, clean_voice, description_of, hiss, read_samples, write, write_corpus

NO_ENCODERS = "embeddings={semantic: null, speaker: null}"
LIGHT_SPEAKER = "embeddings={semantic: null, speaker: {encoder: whisper-stats}}"
VOICEBANK_TEST = {"vctk:p232", "vctk:p257", "demand:TBUS", "demand:SCAFE", "demand:OOFFICE"}
CORPUS_HOURS = {
    "vctk": {"all": 40},
    "voicebank": {"train-28spk": 9.3, "train-56spk": 18},
    "libritts": {"train-clean-100": 53.7, "train-clean-360": 191.2, "train-other-500": 310},
    "dns2021": {"read_speech": 562, "mandarin_speech": 185},
    "dns5": {"read_speech": 250},
    "common-voice": {"train": 1300},
}
TWINS = ("youtube:0bGmMu5fYlg", "youtube:mcEV6j_6b_U")


class Miniature:
    """Made-up audio, different in every file, in the folders that `noisemill download` makes."""

    def __init__(self, root):
        self.root, self.seeds = root, itertools.count()

    def text(self, name, *lines):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text("".join(f"{line}\n" for line in lines))

    def speech(self, name, seconds=1.3, rate=RATE):
        write(self.root / name, clean_voice(seconds, next(self.seeds), rate), rate)

    def noise(self, name, rate=RATE, channels=1):
        write(self.root / name, np.stack([hiss(2, next(self.seeds), rate) for _ in range(channels)], axis=1), rate)

    def rir(self, name):
        decay = hiss(0.25, next(self.seeds)) * np.exp(-np.arange(RATE // 4) / 500)
        write(self.root / name, np.concatenate([np.zeros(40), [0.9], decay]))

    def pair(self, noisy, clean, rate=RATE):
        speech = clean_voice(1.2, next(self.seeds), rate)
        write(self.root / clean, speech, rate)
        write(self.root / noisy, speech + 0.3 * hiss(1.2, next(self.seeds), rate), rate)

    def voicebank(self):
        for part, conditions in {
            "trainset_28spk": {"p226": "babble 15", "p227": "kitchen 5", "p228": "cafeteria 0", "p287": "ssn 10"},
            "trainset_56spk": {"p234": "restaurant 5", "p237": "meeting 0"},
            "testset": {"p232": "bus 1.750000e+01", "p257": "cafe 2.500000e+00"},
        }.items():
            for speaker in conditions:
                self.pair(*(f"voicebank/{kind}_{part}_wav/{speaker}_001.wav" for kind in ("noisy", "clean")), 48000)
                self.text(f"voicebank/{part}_txt/{speaker}_001.txt", "Please call Stella.")
            self.text(
                f"voicebank/log_{part}.txt",
                *(f"{speaker}_001 {condition}" for speaker, condition in conditions.items()),
            )

    def dns(self):
        for reader in ("06709", "07860", "10232", "03315", "05433", "00814", "06692", "08318"):
            self.speech(f"dns2021/datasets/clean/read_speech/book_00000_chp_0009_reader_{reader}_0.wav", 31)
        mandarin = "dns2021/datasets/clean/mandarin_speech"
        for name in ("A11_0", "B11_250", "C21_590", "D4_873"):
            self.speech(f"{mandarin}/SLR18_THCHS00/{name}.wav")
        for speaker, number in itertools.product(("S0002", "S0048", "S0090"), (122, 151)):
            self.speech(f"{mandarin}/slr33_aishell/{speaker}/BAC009{speaker}W0{number}.wav")
        write(self.root / mandarin / "slr33_aishell/S0048/BAC009S0048W0490.wav", np.zeros(0))
        self.speech("dns2021/datasets/dev_testset/ms_realrec_english_headset_A72LC42LU78IP_typing_near_fileid_7.wav")
        blind = "dns2021/V2_V3_DNSChallenge_Blindset/noisy_blind_testset_v3_challenge_withSNR_16k"
        self.speech(f"{blind}/ms_realrec_english_male_SNR_24.39dB_webcam_A72LC42LU78IP_chipbag_near_5.wav")
        for reader in ("06709", "02603"):
            self.speech(f"dns5/mnt/dnsv5/clean/read_speech/book_00701_chp_0012_reader_{reader}_4_seg_1.wav", rate=48000)
        read = self.root / "dns5/mnt/dnsv5/clean/read_speech"
        (read / "read_speech").mkdir()
        shutil.copy(min(read.glob("*.wav")), read / "read_speech")
        noises = self.root / "dns5/datasets_fullband/noise_fullband"
        for name in ("fan_Freesound_validated_56236_0", "door_Freesound_validated_204489_49", "0bGmMu5fYlg"):
            self.noise(noises / f"{name}.wav", 48000)
        shutil.copy(noises / "0bGmMu5fYlg.wav", noises / "mcEV6j_6b_U.wav")
        for kind in ("no_reverb", "with_reverb"):
            folder = f"dns2020/datasets/test_set/synthetic/{kind}"
            noisy = "clnsp74_fan_out_56236_0_snr9_tl-28_fileid_210.wav"
            self.pair(f"{folder}/noisy/{noisy}", f"{folder}/clean/clean_fileid_210.wav")
        self.speech("dns2020/datasets/test_set/real_recordings/ms_realrec_headset_cafe_spk3_2.wav")

    def other_speech(self):
        for speaker, microphone in itertools.product(("p225", "p232", "p236", "s5"), (1, 2)):
            self.speech(f"vctk/wav48_silence_trimmed/{speaker}/{speaker}_001_mic{microphone}.flac", rate=48000)
            self.text(f"vctk/txt/{speaker}/{speaker}_001.txt", "Please call Stella.")
        for chapter in ("1272-128104", "1462-170138", "84-121123", "174-50561", "251-118436", "422-122949"):
            folder = f"librispeech/LibriSpeech/dev-clean/{chapter.replace('-', '/')}"
            self.speech(f"{folder}/{chapter}-0000.flac")
            self.text(f"{folder}/{chapter}.trans.txt", f"{chapter}-0000 CHAPTER ONE")
        for subset, chapter in (("clean-100", "19_198"), ("clean-360", "14_208"), ("other-500", "20_205")):
            folder = f"libritts/LibriTTS/train-{subset}/{chapter.replace('_', '/')}"
            self.speech(f"{folder}/{chapter}_000000_000000.wav", rate=24000)
        english = "common-voice/cv-corpus-11.0-2022-09-21/en"
        rows = [f"{number:0128x}\tcommon_voice_en_{number}.mp3\tA sentence." for number in range(3)]
        self.text(f"{english}/train.tsv", "client_id\tpath\tsentence", *rows)
        for number in range(3):
            self.speech(f"{english}/clips/common_voice_en_{number}.mp3", rate=48000)

    def noises_and_rooms(self):
        for name in ("DKITCHEN", "NPARK", "NRIVER", "OHALLWAY", "OMEETING", "PRESTO", "PCAFETER", "TBUS", "OOFFICE"):
            self.noise(f"demand/{name}/ch01.wav")
        for part, name in {
            "tr": "40pc020b_0.52421_409c021e_-0.52421.wav",
            "cv": "01vc0218_1.5416_01tc0209_-1.5416.wav",
            "tt": "445c020y_1.634_050c0116_-1.634.wav",
        }.items():
            self.noise(f"wham/wham_noise/{part}/{name}", channels=2)
            rows = ("utterance_id,Noise Band,Location ID", f"{name},3,loc{next(self.seeds)}")
            self.text(f"wham/wham_noise/metadata/noise_meta_{part}.csv", *rows)
        for size in ("small", "medium", "large"):
            self.rir(f"slr26/simulated_rirs_16k/{size}room/Room001/Room001-00001.wav")
        shutil.copytree(self.root / "slr26/simulated_rirs_16k", self.root / "slr28/RIRS_NOISES/simulated_rirs")
        real = "slr28/RIRS_NOISES/real_rirs_isotropic_noises"
        self.rir(f"{real}/air_type1_air_binaural_office_0_3.wav")
        for room in ("largeroom1", "smallroom1", "smallroom2"):
            self.rir(f"{real}/RVB2014_type1_rir_{room}_far_angla.wav")
            self.noise(f"{real}/RVB2014_type1_noise_{room}_1.wav")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    miniature = Miniature(tmp_path_factory.mktemp("corpora"))
    for add in (miniature.voicebank, miniature.dns, miniature.other_speech, miniature.noises_and_rooms):
        add()
    return miniature.root


@pytest.fixture
def ship(root, executor, tmp_path):
    """Builds and audits a shipped recipe. Returns the dataset, and its samples and groups by split."""

    def run(name, *overrides):
        dataset = build_dataset(load_recipe(name, [f"root={root}", *overrides]), tmp_path / "dataset", executor)[0]
        assert audit_datasets([dataset], executor.stream).is_sound
        samples, groups = defaultdict(list), defaultdict(set)
        for sample in read_samples(tmp_path / "dataset"):
            samples[sample["json"]["split"]].append(sample)
        with (tmp_path / "dataset/splits.csv").open() as file:
            for row in csv.DictReader(file):
                groups[row["split"]].add(row["group"])
        return dataset, samples, groups

    return run


def field(samples, name):
    return {sample["json"][name] for sample in samples}


def test_every_shipped_recipe_has_a_test_here():
    names = {path.stem.replace("-", "_") for path in SHIPPED.glob("*.yaml")}
    assert all(f"test_{name}" in globals() for name in names)


@pytest.mark.slow
def test_folders(ship, tmp_path):
    corpus = write_corpus(tmp_path / "audio", clean_voice)
    assert ship("folders", f"root={corpus}", NO_ENCODERS)[1].keys() == {"train", "valid", "test"}


def test_folders_quick(ship, tmp_path):
    corpus = write_corpus(tmp_path / "audio", clean_voice)
    dataset, samples, _ = ship("folders-quick", f"root={corpus}")
    assert samples["train"][0].keys() == {"noisy", "clean", "json"} and dataset.description.remix_files
    assert load_recipe("folders").embeddings.chosen.keys() == {"semantic", "speaker"}


def test_mini(ship):
    dataset, samples, _ = ship("mini", NO_ENCODERS)
    assert field(samples["train"], "text") == {"CHAPTER ONE"}
    licences = {name: source["licence"] for name, source in description_of(dataset)["sources"].items()}
    assert licences == {"librispeech": "CC BY 4.0", "demand": "CC BY-SA 3.0", "slr26": "Apache-2.0"}


@pytest.mark.slow
def test_voicebank(ship):
    _, samples, _ = ship("voicebank", LIGHT_SPEAKER)
    assert {split: field(split_samples, "speaker") for split, split_samples in samples.items()} == {
        "train": {"vctk:p227", "vctk:p228"},
        "valid": {"vctk:p226", "vctk:p287"},
        "voicebank-test": {"vctk:p232", "vctk:p257"},
    }
    assert field(samples["voicebank-test"], "snr_db") == {17.5, 2.5}
    assert all(len(sample["positives"]) == 2 and len(sample["negatives"]) == 8 for sample in samples["train"])


def check_table_2(samples, groups):
    mixed = ("train", "valid", "test", "test-long")
    assert samples.keys() == {*mixed, "voicebank-test", "dns2021-dev", "dns2021-blind"}
    assert {sample["json"]["speech"]["source"] for sample in samples["train"]} == {
        "voicebank",
        "dns-english",
        "dns-mandarin",
    }
    assert field(samples["test"], "language") == {"en", "zh"}
    assert min(field(samples["test-long"], "num_samples")) > 30 * RATE
    assert {round(snr_db) for snr_db in field(samples["test"] + samples["test-long"], "snr_db")} <= set(
        range(-5, 21, 5)
    )
    assert "clean" not in samples["dns2021-dev"][0]
    for split in mixed:
        assert not groups[split] & VOICEBANK_TEST
        assert split == "train" or "demand:PCAFETER" not in groups[split]
    return [groups[split] for split in mixed]


@pytest.mark.slow
def test_ss_fmse(ship):
    _, samples, groups = ship("ss-fmse", NO_ENCODERS)
    assert not any(first & second for first, second in itertools.combinations(check_table_2(samples, groups), 2))
    assert groups["dns2021-dev"] == groups["dns2021-blind"] == {"dns-worker:A72LC42LU78IP"}


@pytest.mark.slow
def test_ss_fmse_paper(ship):
    _, samples, groups = ship("ss-fmse-paper", NO_ENCODERS)
    shared = set.intersection(*check_table_2(samples, groups))
    assert {group.partition(":")[0] for group in shared} == {"demand", "wham", "slr26", "slr28"}


def test_the_two_ss_fmse_recipes_ask_for_table_2_and_differ_only_in_what_is_disjoint():
    recipe = load_recipe("ss-fmse-paper")
    assert recipe == load_recipe("ss-fmse", ["splits.disjoint=[speaker]"])
    speech = [source.hours for source in recipe.sources if source.role == "speech"]
    assert sum(hours["train"] for hours in speech) == pytest.approx(725.13)
    assert sum(hours["test"] + hours.get("test-long", 0) for hours in speech) == pytest.approx(1.93)
    english_hours = recipe.splits.fractions["train"] * 65_348 * 31 / 3600
    assert speech[0]["train"] < recipe.mix_of("train").copies * english_hours


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.yaml")))
def test_a_shipped_recipe_asks_only_for_hours_that_its_corpora_have(name):
    recipe, given = load_recipe(name), 0
    for source in recipe.sources:
        if source.hours or (recipe.splits.hours and source.role == "speech"):
            copies = recipe.mix_of("train").copies if source.role == "speech" else 1
            has = copies * sum(CORPUS_HOURS[source.corpus][subset] for subset in source.chosen)
            assert sum((source.hours or {}).values()) <= has
            given += source.hours["train"] if source.hours else has
    assert recipe.splits.hours.get("train", 0) <= given


def test_hfmse(ship):
    dataset, samples, groups = ship("hfmse")
    assert samples.keys() == {"train", "valid", "dns2020-no-reverb", "dns2020-with-reverb", "dns2020-real"}
    assert field(samples["train"], "sample_rate") == {24000}
    assert {speaker.partition(":")[0] for speaker in field(samples["train"], "speaker")} == {
        "vctk",
        "librivox",
        "dns-reader",
        "common-voice",
    }
    assert {"dns-reader:06709", "dns-reader:02603"} < groups["train"]
    assert "freesound:56236" in groups["dns2020-no-reverb"]
    assert not {"freesound:56236", "vctk:p232"} & (groups["train"] | groups["valid"])
    assert [tuple(join["groups"]) for join in description_of(dataset)["joins"]] == [TWINS]
    assert "non-commercial" in description_of(dataset)["sources"]["wham"]["licence"]


@pytest.mark.slow
def test_personal(ship, root, tmp_path):
    miniature = Miniature(shutil.copytree(root, tmp_path / "corpora"))
    miniature.seeds = itertools.count(5000)
    for speaker, take in itertools.product(range(225, 232), (1, 2)):
        miniature.speech(f"dns5/vctk_wav48_silence_trimmed/p{speaker}/p{speaker}_00{take}_mic1.wav", rate=48000)
    miniature.noise("dns5/datasets_fullband/noise_fullband/munching_Freesound_validated_85568_0.wav", 48000)
    miniature.noise("dns5/datasets_fullband/noise_fullband/7xzU9n_vSfA.wav", 48000)
    dataset, samples, _ = ship("personal", f"root={miniature.root}", "mix.copies=6", LIGHT_SPEAKER)
    described = [sample["json"] for sample in itertools.chain(*samples.values())]
    assert dataset.sample_rate == 48000 and "enrolment_speaker" in dataset.fields("test")
    assert {sample.get("mixture") for sample in described if "talker" in sample} == {None, "absent"}
    assert all("enrolment" in sample for sample in described if sample["speaker"].startswith("vctk:"))


@pytest.mark.slow
def test_universal(ship):
    _, samples, _ = ship("universal", "mix.copies=10")
    assert samples.keys() == {"train", "valid", "test"}
    described = [sample["json"] for sample in itertools.chain(*samples.values())]
    kinds = {distortion["kind"] for sample in described for distortion in sample["distortions"]}
    assert kinds == {"wind", "equalisation", "clipping", "band_limit", "codec", "packet_loss"}
    assert {len(sample["distortions"]) for sample in described} == {0, 1, 2, 3}
    assert {len(sample["noises"]) for sample in described} == {0, 1, 2, 3}
    assert {sample["split"] for sample in described if "speed" in sample or "mixture" in sample} == {"train"}
    assert any("babble" in sample for sample in described)


@pytest.mark.slow
def test_universal_at_48_khz(ship):
    dataset, samples, _ = ship("universal", "sample_rate=48000", "mix.copies=3", "groups.negatives=0", LIGHT_SPEAKER)
    described = [sample["json"] for sample in itertools.chain(*samples.values())]
    assert "codec" in {distortion["kind"] for sample in described for distortion in sample["distortions"]}
    assert dataset.description.bands["rooms"].by_rate == {16000: 1}
    assert any(sample["band_hz"] > 16000 for sample in described if sample["rir"])


def test_download_takes_the_miniature_for_the_real_thing(root):
    assert set(PUBLIC_CORPORA) == {folder.name for folder in root.iterdir()}
    assert not any(
        download.archives or download.by_hand
        for download in plan_downloads(["mini", "voicebank", "hfmse", "universal"], root)
    )


def test_slr28_repeats_slr26_once_and_its_noise_stays_with_its_room(ship):
    sources = (
        "sources=[{name: a, role: speech, corpus: librispeech}, {name: b, role: rir, corpus: slr26},"
        "{name: c, role: rir, corpus: slr28}, {name: d, role: noise, corpus: slr28}]"
    )
    rooms = "splits.pin={test: ['slr28:rvb-largeroom1'], valid: ['slr28:rvb-smallroom1']}"
    dataset, samples, _ = ship("mini", NO_ENCODERS, sources, rooms, "mix.reverb_probability=1")
    assert description_of(dataset)["skipped"]["duplicate"]["count"] == 3
    for split, room in (("test", "largeroom1"), ("valid", "smallroom1")):
        rooms_and_noises = {
            (sample["json"]["rir"]["group"], sample["json"]["noises"][0]["group"]) for sample in samples[split]
        }
        assert rooms_and_noises == {(f"slr28:rvb-{room}",) * 2}


def test_the_real_pairs_come_out_paired(ship, real_audio):
    sources = (
        "sources=[{name: vb, role: pairs, corpus: voicebank, path: voicebank_demand},"
        "{name: dns, role: pairs, corpus: dns2020}]"
    )
    _, samples, _ = ship("mini", NO_ENCODERS, sources, f"root={real_audio}")
    assert {split: len(split_samples) for split, split_samples in samples.items()} == {
        "voicebank-test": 10,
        "dns2020-no-reverb": 2,
    }
    for sample in itertools.chain(*samples.values()):
        noisy, clean, path = sample["noisy"], sample["clean"], sample["json"]["speech"]["path"]
        given, rate = soundfile.read(next(real_audio.rglob(path)))
        assert support.decibels(noisy - soxr.resample(given, rate, RATE)[: len(noisy)], noisy) < -50
        # The right reference is in the input, aligned and at unit gain. Any other is nearly orthogonal to it.
        assert noisy @ clean / (clean @ clean) == pytest.approx(1, abs=0.05)
        if "fileid" in path:
            assert support.decibels(clean, noisy - clean) == pytest.approx(sample["json"]["snr_db"], abs=0.5)


def test_a_table_from_a_spreadsheet_builds_the_same_shards(build, corpus, tmp_path):
    rows = [(f"speech/s{speaker}/{take}.flac", f"00{speaker}", "One; two") for speaker in range(8) for take in range(2)]
    plain = "path,speaker,text\n" + "".join(f"{','.join(row)}\n" for row in rows)
    saved = "\ufeffPath;SPEAKER;Text\r\n;;\r\n" + "".join(
        f'{path};{who};"{text}"\r\n\r\n' for path, who, text in rows[::-1]
    )
    shards = []
    for name, content in (("plain", plain), ("saved", saved)):
        (tmp_path / f"{name}.csv").write_bytes(content.encode())
        table = support.source("speech", corpus="table", path=str(tmp_path / f"{name}.csv"), audio_root=str(corpus))
        dataset = build(out=tmp_path / name, sources=[table, support.source("noise")])
        shards.append(description_of(dataset)["shards"])
    assert shards[0] == shards[1]
    assert "speech:007" in field(read_samples(tmp_path / "saved"), "speaker")


def test_stretches_and_channels_of_a_lhotse_manifest_reach_the_shards(build, tmp_path):
    from lhotse import Recording, RecordingSet, SupervisionSegment, SupervisionSet

    audio = np.stack([clean_voice(5, 100), clean_voice(5, 101)], axis=1)
    RecordingSet([Recording.from_file(write(tmp_path / "call.wav", audio))]).to_file(tmp_path / "recordings.jsonl.gz")
    turns = [SupervisionSegment(f"t{n}", "call", 0.5 + n, 1.25, n % 2, speaker=str(n)) for n in range(3)]
    SupervisionSet(turns).to_file(tmp_path / "turns.jsonl.gz")
    path = str(tmp_path / "recordings.jsonl.gz")
    build(
        sources=[
            support.source("speech", corpus="lhotse", path=path, supervisions="turns.jsonl.gz"),
            support.source("noise"),
        ]
    )
    samples = read_samples(tmp_path / "dataset")
    assert field(samples, "split") == {"train", "valid", "test"}
    for sample in samples:
        turn = turns[int(sample["json"]["speaker"].partition(":")[2])]
        said = audio[round(turn.start * RATE) : round(turn.end * RATE), turn.channel]
        assert np.corrcoef(sample["clean"], said)[0, 1] > 0.999
