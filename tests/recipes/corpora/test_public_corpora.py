"""Each corpus's listing, on its real layout and names. docs/sources.md lists the traps that these tests cover."""

import subprocess
import sys
from collections import Counter

import pytest
from pydantic import ValidationError

from noisemill.common.errors import UserError
from noisemill.recipes.corpora import PUBLIC_CORPORA
from noisemill.recipes.corpora.base import Skip
from support import voice, write

READ_SPEECH = "read_speech/book_00000_chp_0009_reader_06709_0.wav"
REAL = "RIRS_NOISES/real_rirs_isotropic_noises"
NO_REVERB = "datasets/test_set/synthetic/no_reverb"


@pytest.fixture
def real_names(real_audio):
    """Reads a whole list of real names, as rows of fields."""
    folder = real_audio.parent / "facts/names"
    if not folder.is_dir():
        pytest.skip("the lists of real names are not beside NOISEMILL_TEST_AUDIO")
    return lambda name: [
        line.split("\t" if ".tsv" in name else None) for line in (folder / name).read_text().splitlines()
    ]


def groups(listing):
    return {file.path.rpartition("/")[2]: file.group for file in listing.files}


def reasons(listing):
    return {skip.path.rpartition("/")[2]: skip.reason for skip in listing.skipped}


def pairs(folder, *names):
    return [f"{kind}_{folder}_wav/{name}.wav" for kind in ("clean", "noisy") for name in names]


@pytest.mark.parametrize("corpus", PUBLIC_CORPORA)
@pytest.mark.parametrize("path", ["absent", "other"])
def test_a_wrong_folder_shows_the_expected_layout(listed, corpus, path):
    catalogue = PUBLIC_CORPORA[corpus].catalogue
    with pytest.raises(UserError) as raised:
        listed(corpus, next(iter(catalogue.subsets.values())).role, "other/s1/a.wav", path=path)
    assert all(line in str(raised.value) for line in catalogue.layout)
    assert f"noisemill download {corpus}:" in str(raised.value)


def test_a_folder_of_the_sister_corpus_is_a_wrong_folder(listed):
    with pytest.raises(UserError, match=r"(?s)names such as dev-clean/1272.*1272-128104-0000\.flac"):
        listed("librispeech", "speech", "LibriTTS/dev-clean/1272/128104/1272_128104_000001_000000.wav")


def test_named_subsets_must_exist_and_be_there(listed):
    with pytest.raises(UserError, match="does not hold the subset mandarin_speech"):
        listed("dns2021", "speech", READ_SPEECH, subsets=["read_speech", "mandarin_speech"])
    with pytest.raises(ValidationError, match=r"no speech subset noise. Choose from read_speech"):
        listed("dns2021", "speech", subsets=["noise"])


@pytest.mark.parametrize(
    ("under", "path"),
    [
        ("datasets/clean", ""),
        ("datasets/clean", "datasets/clean/read_speech"),
        ("datasets/wideband/clean_wideband", ""),
        ("read_speech", ""),
    ],
)
def test_paths_are_the_same_wherever_the_corpus_lies(listed, touch, under, path):
    touch(f"datasets_fullband/clean_fullband/{READ_SPEECH}", f"__MACOSX/{READ_SPEECH}")
    assert [file.path for file in listed("dns2021", "speech", f"{under}/{READ_SPEECH}", path=path).files] == [
        READ_SPEECH
    ]


def test_dns5s_read_speech_is_read_whole_and_its_partial_copy_is_counted(listed, touch):
    names = [f"book_00000_chp_0009_reader_0670{reader}_3_seg_2.wav" for reader in range(4)]
    touch(*(f"mnt/dnsv5/clean/read_speech/{name}" for name in names[:3]))
    listing = listed("dns5", "speech", *(f"mnt/dnsv5/clean/read_speech/read_speech/{name}" for name in names[2:]))
    assert [file.group for file in listing.files] == [f"dns-reader:0670{reader}" for reader in range(4)]
    assert listing.skipped == [Skip(f"read_speech/read_speech/{names[2]}", "duplicate")]


@pytest.mark.parametrize(
    ("corpus", "role", "used", "unused"),
    [
        ("vctk", "speech", ["wav48/p225/p225_001_mic1.flac"], "wav48/p225/p225_001_mic2.flac"),
        ("demand", "noise", ["TCAR/ch01.wav"], "TCAR/ch02.wav"),
        ("slr28", "rir", [f"{REAL}/RWCP_type4_rir_m20r.wav"], f"{REAL}/RVB2014_type1_noise_largeroom1_1.wav"),
        ("voicebank", "pairs", pairs("testset", "p232_001"), "clean_testset_wav/p232_002.wav"),
        ("dns2020", "pairs", ["no_reverb/noisy/a.wav"], "no_reverb/clean/clean_fileid_1.wav"),
    ],
)
def test_audio_that_is_passed_over_is_counted(listed, corpus, role, used, unused):
    assert listed(corpus, role, *used, unused).skipped == [Skip(unused.removeprefix("RIRS_NOISES/"), "not_selected")]


def test_two_copies_under_one_path_are_named_but_links_to_one_are_not(listed, touch, tmp_path):
    touch(f"a/{READ_SPEECH}")
    (tmp_path / "link").symlink_to("a")
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "self").symlink_to("self")
    assert len(listed("dns2021", "speech").files) == 1
    with pytest.raises(UserError, match=r"both .*a/read_speech and .*b/read_speech"):
        listed("dns2021", "speech", f"b/{READ_SPEECH}")


def test_importing_the_corpora_loads_neither_lhotse_nor_torch():
    check = "import sys, noisemill.recipes.downloads.download\n"
    check += "sys.exit(bool({'lhotse', 'torch', 'ray'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_voicebank_takes_noise_snr_and_text_from_its_logs(listed, touch, tmp_path):
    touch(*pairs("testset", "p232_001", "p257_058"), *pairs("trainset_28spk", "p226_001", "p287_006"))
    touch("noisy_testset_wav/p232_005.wav", "testset_txt/p232_001.txt", "logfiles/log_testset.txt")
    (tmp_path / "testset_txt/p232_001.txt").write_text("Please call Stella.\n")
    (tmp_path / "logfiles/log_testset.txt").write_text("p232_001 bus 1.750000e+01\r\np257_058 cafe 2.5\r\n")
    (tmp_path / "logfiles/log_trainset_28spk.txt").write_text("p226_001 babble 15\np287_006 cafeteria 0\n")
    listing = listed("voicebank", "pairs")
    assert [(f.group, f.pair.test_set, f.pair.noise_groups, f.pair.snr_db, f.text) for f in listing.files] == [
        ("vctk:p226", None, ("voicebank:babble",), 15, None),
        ("vctk:p287", None, ("demand:PCAFETER",), 0, None),
        ("vctk:p232", "voicebank-test", ("demand:TBUS",), 17.5, "Please call Stella."),
        ("vctk:p257", "voicebank-test", ("demand:SCAFE",), 2.5, None),
    ]
    assert all(file.pair.clean == file.location.replace("/noisy_", "/clean_") for file in listing.files)
    assert reasons(listing) == {"p232_005.wav": "no_reference"}
    assert "demand:TCAR" not in listing.reserved
    (tmp_path / "logfiles/log_testset.txt").write_text("p232_001 bus\n")
    with pytest.raises(UserError, match=r"log_testset\.txt, line 1"):
        listed("voicebank", "pairs")


def test_voicebank_reserves_its_test_speakers_and_environments(listed):
    environments = ("TBUS", "SCAFE", "PCAFETER", "DLIVING", "OOFFICE", "SPSQUARE")
    held = {"vctk:p232", "vctk:p257", *(f"demand:{name}" for name in environments)}
    assert listed("voicebank", "pairs", *pairs("testset", "p232_001")).reserved == held
    training = listed("voicebank", "pairs", *pairs("trainset_56spk", "p234_001", "p257_001"), subsets=["train-56spk"])
    assert groups(training) == {"p234_001.wav": "vctk:p234"}
    assert training.reserved > held | {"demand:TCAR"}  # With no log, the pairs may hold any training noise.


def test_vctk_gives_one_microphone_and_keeps_equal_texts(listed, touch, tmp_path):
    takes = ["p225_001_mic1", "p225_001_mic2", "p280_001_mic1", "s5_001_mic1", "s5_001_mic2", "p315_001_mic1"]
    touch(*(f"wav48_silence_trimmed/{take.split('_')[0]}/{take}.flac" for take in takes))
    for speaker in ("p225", "p280", "s5"):
        touch(f"txt/{speaker}/{speaker}_001.txt")
        (tmp_path / f"txt/{speaker}/{speaker}_001.txt").write_text("Please call Stella.\n")
    second = listed("vctk", "speech", microphone=2)
    assert list(groups(second)) == [
        "p225_001_mic2.flac",
        "p280_001_mic1.flac",
        "p315_001_mic1.flac",
        "s5_001_mic2.flac",
    ]
    assert [file.text for file in second.files] == [*["Please call Stella."] * 2, None, "Please call Stella."]
    assert [file.path[-9:] for file in listed("vctk", "speech").files] == ["mic1.flac"] * 4


def test_every_copy_of_vctk_has_one_namespace_and_holds_out_the_test_speakers(listed):
    old = listed("vctk", "speech", "old/VCTK-Corpus/wav48/p257/p257_240.wav", path="old")
    inner = "vctk_wav48_silence_trimmed/mnt/input/clean_fullband/vctk_wav48_silence_trimmed"
    dns5 = listed("dns5", "speech", f"5/mnt/dnsv5/clean/{inner}/p257/p257_001_mic1.wav", path="5", subsets=["vctk"])
    track = "ICASSP_dev_test_set/track_2/synthetic"
    names = ["noisy/synthetic_pdns_2mins_spkID_p257_snr12_tl-32_fileid_108", "clean/synthetic_pdns_clean_fileid_108"]
    dev = listed("dns2021", "pairs", *(f"{track}/{name}.wav" for name in names), subsets=["icassp_dev_track_2"])
    assert [file.group for listing in (old, dns5, dev) for file in listing.files] == ["vctk:p257"] * 3
    assert old.reserved == dns5.reserved == {"vctk:p232", "vctk:p257"}
    assert not listed("vctk", "speech", path="old", use_voicebank_test_speakers=True).reserved


def test_a_demand_environment_is_one_group_at_any_rate(listed, touch, tmp_path):
    touch(*(f"TCAR_{rate}/TCAR/ch{channel:02}.wav" for rate in ("16k", "48k") for channel in range(1, 17)))
    (tmp_path / "TCAR_48k/TCAR/ch01.wav").write_bytes(b"larger")
    files = listed("demand", "noise", "SCAFE/ch01.wav", channels=[1, 16]).files
    assert [(file.path, file.group) for file in files] == [
        ("SCAFE/ch01.wav", "demand:SCAFE"),
        ("TCAR/ch01.wav", "demand:TCAR"),
        ("TCAR/ch16.wav", "demand:TCAR"),
    ]
    assert "TCAR_48k" in files[1].location


def test_demand_beside_dns_is_demand_and_not_dns_noise(listed):
    names = ["DEMAND/TBUS/ch01.wav", "datasets/noise/0bGmMu5fYlg.wav"]
    assert groups(listed("demand", "noise", *names)) == {"ch01.wav": "demand:TBUS"}
    assert groups(listed("dns2021", "noise")) == {"0bGmMu5fYlg.wav": "youtube:0bGmMu5fYlg"}


def test_wham_is_grouped_by_location_in_both_releases(listed, touch, tmp_path):
    first, second = "40pc020b_0.52421_409c021e_-0.52421.wav", "403c020u_0.79183_015o0301_-0.79183.wav"
    touch(f"wham_noise/tr/{first}", f"wham_noise/tt/{second}", "wham_noise/tt/stray.wav", "high_res_wham/audio/a.wav")
    with pytest.raises(UserError, match=r"(?s)lacks the CSV.*noise_meta_tr\.csv"):
        listed("wham", "noise")
    touch("wham_noise/metadata/noise_meta_tr.csv")
    header = "utterance_id,Noise Band,File ID,L to R Width (cm),Reverberation Level,Location ID,Location Day ID"
    for part, name in (("tr", first), ("tt", second)):
        (tmp_path / f"wham_noise/metadata/noise_meta_{part}.csv").write_text(
            f"{header}\n{name},3,file248,17 cm,h,loc24,day1\n"
        )
    (tmp_path / "high_res_wham/high_res_metadata.csv").write_text(
        "Filename,WHAM! Split,Location ID\na.wav,Test,loc24\n"
    )
    listing = listed("wham", "noise", subsets=["tr", "tt", "high_res"])
    assert groups(listing) == dict.fromkeys([first, second, "a.wav"], "wham:loc24")
    assert reasons(listing) == {"stray.wav": "no_location"}


def test_a_simulated_room_is_its_size_and_number_in_every_copy(listed):
    rirs = [f"{size}room/Room001/Room001-00001.wav" for size in ("small", "medium", "large")]
    listings = [
        listed("slr26", "rir", *(f"a/simulated_rirs_16k/{rir}" for rir in rirs), path="a"),
        listed("slr28", "rir", *(f"b/RIRS_NOISES/simulated_rirs/{rir}" for rir in rirs), path="b"),
        listed("dns2021", "rir", *(f"c/impulse_responses/SLR26/simulated_rirs_16k/{rir}" for rir in rirs), path="c"),
    ]
    for listing in listings:
        assert {file.group for file in listing.files} == {
            f"slr26:{size}-Room001" for size in ("small", "medium", "large")
        }


def test_slr28_tells_noise_from_rirs_and_merges_positions_of_a_room(listed):
    rirs = {
        "RVB2014_type1_rir_largeroom1_far_angla.wav": "slr28:rvb-largeroom1",
        "RWCP_type1_rir_circle_e1b_imp000.wav": "slr28:rwcp-e1",
        "RWCP_type1_rir_circle_e1c_imp000.wav": "slr28:rwcp-e1",
        "RWCP_type3_rir_cirline_ofc_imp_rev.wav": "slr28:rwcp-ofc",
        "RWCP_type4_rir_m20r.wav": "slr28:rwcp-type4",
        "RWCP_type4_rir_p10l.wav": "slr28:rwcp-type4",
        "air_type1_air_binaural_office_0_3.wav": "slr28:air-office",
        "air_type1_air_phone_bt_office_hhp.wav": "slr28:air-office",
        "air_type1_air_phone_stairway2_hfrp.wav": "slr28:air-stairway",
    }
    noises = {
        "RVB2014_type1_noise_largeroom1_1.wav": "slr28:rvb-largeroom1",
        "RWCP_type5_noise_cirline_ofc_ambient1.wav": "slr28:rwcp-ofc",
    }
    assert groups(listed("slr28", "rir", *(f"{REAL}/{name}" for name in rirs | noises))) == rirs
    point = listed("slr28", "noise", "RIRS_NOISES/pointsource_noises/noise-free-sound-0000.wav")
    assert groups(point) == noises | {"noise-free-sound-0000.wav": "musan:noise-free-sound-0000"}


def test_slr28_by_its_own_lists(listed, touch, real_names):
    rirs, noises = real_names("slr28_real_rir_list.txt"), real_names("slr28_isotropic_noise_list.txt")
    touch(*(row[-1] for row in rirs + noises))
    rooms, heard_in = groups(listed("slr28", "rir")), groups(listed("slr28", "noise"))
    assert (len(rooms), len(heard_in), len(set(rooms.values()))) == (325, 92, 24)
    ours = {(row[3], rooms[row[-1].rpartition("/")[2]]) for row in rirs}
    assert len(ours) == len({theirs for theirs, _ in ours})  # We merge its room ids, and never split one.
    assert all((row[5], heard_in[row[-1].rpartition("/")[2]]) in ours for row in noises)


def test_librispeech_and_libritts_share_speakers_and_dns_readers_do_not(listed, touch, tmp_path):
    touch("s/LibriSpeech/dev-clean/1272/128104/1272-128104-0000.flac")
    tts = "t/LibriTTS/dev-clean/1272/128104"
    touch(f"{tts}/1272_128104_000001_000000.wav", f"{tts}/._1272_128104_000001_000000.wav")
    (tmp_path / tts / "1272_128104.trans.tsv").write_text('1272_128104_000001_000000\t"Mr. Q\t"Mister Q\n')
    libritts = listed("libritts", "speech", path="t")
    assert [(file.group, file.language, file.text) for file in libritts.files] == [("librivox:1272", "en", '"Mister Q')]
    assert list(reasons(libritts).values()) == ["sidecar", "not_audio"]
    assert listed("librispeech", "speech", path="s").files[0].group == "librivox:1272"
    dns = listed("dns2021", "speech", "read_speech/book_00000_chp_0009_reader_01272_0.wav")
    dns5 = listed("dns5", "speech", "5/read_speech/book_00000_chp_0009_reader_01272_3_seg_2.wav", path="5")
    assert dns.files[0].group == dns5.files[0].group == "dns-reader:01272"


def test_librispeech_agrees_with_lhotse_which_stops_at_a_bad_file(listed, tmp_path):
    from lhotse.recipes import prepare_librispeech

    for seed, chapter in enumerate(["1688-142285", "1998-15444"]):
        folder = tmp_path / "LibriSpeech/test-other" / chapter.replace("-", "/")
        last = [write(folder / f"{chapter}-000{n}.flac", voice(0.2, seed)) for n in range(2)][-1]
        (folder / f"{chapter}.trans.txt").write_text(f"{chapter}-0000 IT'S {seed}\n{chapter}-0001 THE END\n")
    theirs = prepare_librispeech(tmp_path / "LibriSpeech")["test-other"]["supervisions"]
    ours = [(f.path.rpartition("/")[2], f.group, f.text) for f in listed("librispeech", "speech").files]
    assert ours == sorted((f"{one.id}.flac", f"librivox:{one.speaker}", one.text) for one in theirs)
    last.write_bytes(b"damaged")
    with pytest.raises(Exception, match=last.name):
        prepare_librispeech(tmp_path / "LibriSpeech")


def test_common_voice_is_grouped_by_contributor(listed, touch, tmp_path):
    touch(*(f"cv-corpus-11.0-2022-09-21/{language}/clips/a.mp3" for language in ("en", "zh-CN")))
    rows = ["client_id\tpath\tsentence\tup_votes", '0e12\tcommon_voice_en_2.mp3\t"Unclosed, he said.\t2']
    rows += ['9f3a\tcommon_voice_en_1.mp3\tSay "no".\t2']
    for table in ("en/validated.tsv", "en/train.tsv", "zh-CN/validated.tsv"):
        (tmp_path / "cv-corpus-11.0-2022-09-21" / table).write_text("\n".join(rows))
    files = listed("common-voice", "speech", subsets=["validated", "train"]).files
    assert [(file.path, file.group, file.language, file.text) for file in files] == [
        ("en/clips/common_voice_en_1.mp3", "common-voice:9f3a", "en", 'Say "no".'),
        ("en/clips/common_voice_en_2.mp3", "common-voice:0e12", "en", '"Unclosed, he said.'),
    ]
    assert (
        listed("common-voice", "speech", language="zh-CN")
        .files[0]
        .location.endswith("zh-CN/clips/common_voice_en_1.mp3")
    )


def test_dns_mandarin_speakers_ignore_the_text_set(listed):
    names = [f"SLR18_THCHS00/{name}.wav" for name in ("A11_0", "B11_250", "D4_873", "unnamed")]
    names.append("slr33_aishell/S0002/BAC009S0002W0122.wav")
    listing = listed("dns2021", "speech", *(f"mandarin_speech/{name}" for name in names))
    assert list(groups(listing).values()) == ["thchs30:11", "thchs30:11", "thchs30:4", "aishell:S0002"]
    assert {(file.language, file.train_only) for file in listing.files} == {("zh", False)}
    assert reasons(listing) == {"unnamed.wav": "unexpected_name"}


def test_dns_speech_with_no_speaker_is_for_training_only(listed):
    italian, russian = "italian_speech/M-AILABS_Speech_Dataset/it_IT_128hrs_16k", "russian_speech/ru_RU_47hrs_16k"
    names = [f"{italian}/female/lisa_caputo/malavoglia/wavs/a.wav", f"{italian}/mix/novelle_per_un_anno_01/wavs/b.wav"]
    names.append(f"{russian}/male/minaev/oblomov/wavs/oblomov_s007753.wav")
    files = listed("dns2021", "speech", *names, subsets=["italian_speech", "russian_speech"]).files
    assert [(file.group, file.train_only) for file in files] == [
        ("m-ailabs:lisa_caputo", True),  # She may be in `mix` too.
        ("dns-unknown:it", True),
        ("m-ailabs:minaev", False),
    ]


def test_dns_noise_is_grouped_by_recording(listed):
    expected = {
        "---1_cCGK4M.wav": "youtube:---1_cCGK4M",
        "door_Freesound_validated_204489_49.wav": "freesound:204489",
        "fan_Freesound_validated_204489_0.wav": "freesound:204489",
        "munching_Freesound_validated_118607__krb21__eating-chips_0.wav": "freesound:118607",
        "munching_Freesound_validated_B32_Chips_ebrahim_0.wav": "freesound:B32_Chips_ebrahim",
        "munching_Freesound_validated_B32_Chips_ebrahim_12.wav": "freesound:B32_Chips_ebrahim",
    }
    for corpus, folder in (("dns2021", "datasets/noise"), ("dns5", "datasets_fullband/noise_fullband")):
        listing = listed(corpus, "noise", *(f"{folder}/{name}" for name in expected))
        assert groups(listing) == expected
        assert {"freesound:56236", "youtube:oDyn0_Ti63Q"} < listing.reserved


def test_dns2021_by_its_real_paths(listed, touch, real_names):
    paths = [path for path, _ in real_names("dns2021_sample_paths.tsv")[1:]]
    touch(*paths)
    subsets = PUBLIC_CORPORA["dns2021"].catalogue.subsets
    speech = listed("dns2021", "speech", subsets=[name for name, subset in subsets.items() if subset.role == "speech"])
    listings = [speech, *(listed("dns2021", role) for role in ("noise", "rir", "pairs"))]
    assert {skip.reason for listing in listings for skip in listing.skipped} == {"sidecar"}
    assert sum(len(listing.files) + len(listing.skipped) for listing in listings) == len(paths)
    for file in speech.files:
        has_none = any(mark in file.path for mark in ("/mix/", "Wikipedia", "speechdata", "es_ES", "SLR39"))
        assert file.group.startswith("dns-unknown:") == has_none
        assert file.train_only or not has_none
    assert all(file.group.startswith("dns-worker:A") for file in listings[-1].files)


def test_dns2020_pairs_by_file_id_and_keeps_its_subsets_apart(listed):
    noisy = ["clnsp205_wind_407027_1_snr1_tl-24_fileid_170", "clnsp27_GvaTLOWuCK8_snr10_tl-22_fileid_17"]
    names = [*(f"noisy/{name}.wav" for name in noisy), "clean/clean_fileid_170.wav", "clean/clean_fileid_17.wav"]
    names = [f"datasets/test_set/synthetic/{kind}_reverb/{name}" for kind in ("no", "with") for name in names]
    names.append(f"{NO_REVERB}/noisy/clnsp67_air_conditioner_151977_0_snr18_tl-23_fileid_80.wav")
    listing = listed(
        "dns2020", "pairs", *names, "datasets/test_set/real_recordings/audioset_realrec_door_5Mv3-xeyuzU.wav"
    )
    assert len({file.path for file in listing.files}) == 5
    found = [(f.pair.test_set, f.pair.clean and f.pair.clean.split("synthetic/")[1]) for f in listing.files]
    assert found == [
        ("dns2020-no-reverb", "no_reverb/clean/clean_fileid_170.wav"),
        ("dns2020-no-reverb", "no_reverb/clean/clean_fileid_17.wav"),
        ("dns2020-with-reverb", "with_reverb/clean/clean_fileid_170.wav"),
        ("dns2020-with-reverb", "with_reverb/clean/clean_fileid_17.wav"),
        ("dns2020-real", None),
    ]
    assert [(file.pair.noise_groups, file.pair.snr_db) for file in listing.files[2:]] == [
        (("freesound:407027",), 1),
        (("youtube:GvaTLOWuCK8",), 10),
        (("youtube:5Mv3-xeyuzU",), None),
    ]
    assert list(reasons(listing).values()) == ["no_reference"]


def test_dns2020_names_and_reserves_every_noise_source(listed, touch, real_names):
    rows = real_names("dns2020_test_noise_sources.tsv")[1:]
    touch(
        *(
            f"{NO_REVERB}/{n}"
            for name, *_ in rows
            for n in (f"noisy/{name}", f"clean/clean_fileid_{name.split('_')[-1]}")
        )
    )
    listing = listed("dns2020", "pairs")
    found = {file.path.rpartition("/")[2]: file.pair.noise_groups for file in listing.files}
    for name, source, _ in rows:
        assert found[name][-1] == source.replace("fs:", "freesound:").replace("yt:", "youtube:")
    assert Counter(map(len, found.values())) == {1: 149, 2: 1}
    assert listing.reserved == {group for groups in found.values() for group in groups}


def test_icassp_pairs_need_more_than_the_file_id(listed):
    expected = {
        "synthetic_emotion_102437_snr18_tl-26_fileid_47": ("synthetic_emotion_clean_fileid_47", "freesound:102437"),
        "synthetic_french_acejour_orleans_sb_64kb-01_jbq2HJt9QXw_snr14_tl-26_fileid_47": (
            "synthetic_clean_fileid_47",
            "youtube:jbq2HJt9QXw",
        ),
        "synthetic_german_collection044_01_-04_water_248092_1_snr11_tl-19_fileid_105": (
            "synthetic_clean_fileid_105",
            "freesound:248092",
        ),
        "synthetic_singing_445794_snr14_tl-26_fileid_47": ("synthetic_singing_clean_fileid_47", "freesound:445794"),
    }
    names = [f"noisy/{name}" for name in expected] + [f"clean/{clean}" for clean, _ in expected.values()]
    names = [f"ICASSP_dev_test_set/track_1/synthetic/{name}.wav" for name in names]
    real = "ICASSP_dev_test_set/track_1/real_recordings/realrec_nonenglish_russian_spk1_fan_fileid_47.wav"
    first, *files = listed("dns2021", "pairs", real, *names, subsets=["icassp_dev_track_1"]).files
    assert (first.language, first.pair.test_set, first.pair.clean) == ("ru", "dns2021-icassp-track-1-real", None)
    assert [(f.pair.clean.rpartition("/")[2][:-4], *f.pair.noise_groups) for f in files] == list(expected.values())


def test_a_talker_in_the_dns_dev_and_blind_sets_is_one_group(listed):
    dev = "datasets/dev_testset/ms_realrec_english_headset_A72LC42LU78IP_typing_near_fileid_7.wav"
    blind = (
        "noisy_blind_testset_v3_challenge_withSNR_16k/ms_realrec_english_male_SNR_24.39dB_webcam_A72LC42LU78IP_5.wav"
    )
    files = listed("dns2021", "pairs", dev, blind).files
    assert [(file.group, file.language, file.pair.test_set, file.pair.clean) for file in files] == [
        ("dns-worker:A72LC42LU78IP", "en", "dns2021-dev", None),
        ("dns-worker:A72LC42LU78IP", "en", "dns2021-blind", None),
    ]


def test_corpora_give_what_they_know(listed, touch, tmp_path):
    tables = {
        "LibriSpeech/SPEAKERS.TXT": ";ID  |SEX| SUBSET |MINUTES| NAME\n60   | M | dev-clean | 20.18 | |CBW|Simon\n",
        "VCTK/speaker-info.txt": "ID  AGE  GENDER  ACCENTS  REGION\n225  23  F    English    Southern  England\n",
        "en/validated.tsv": "client_id\tpath\tage\tgender\taccents\nc\ta.mp3\ttwenties\tmale_masculine\tIrish\n",
    }
    touch(*tables, "LibriSpeech/dev-clean/60/1/60-1-0000.flac", "VCTK/wav48/p225/p225_001.wav", "en/clips/a.mp3")
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    assert [listed(corpus, "speech").files[0].columns for corpus in ("librispeech", "vctk", "common-voice")] == [
        {"subset": "dev-clean", "gender": "male"},
        {"age": 23, "gender": "female", "accent": "English"},
        {"gender": "male", "age_group": "twenties", "accent": "Irish"},
    ]
    assert listed("demand", "noise", "TBUS/ch01.wav").files[0].columns == {"category": "transport"}
