import json
import re
import shutil
import uuid
from collections import Counter
from contextlib import nullcontext

import fsspec
import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pages import DECODE_PLAYERS, audio_of, opened, rows_of, text_of
from rewriting import rewrite_records

from noisemill.common.errors import UserError
from noisemill.manifests.duplicates.joins import MergedGroups
from noisemill.pipeline import write_report
from noisemill.pipeline.audit.separation import table_rows
from noisemill.pipeline.building import dataset_writer
from noisemill.pipeline.dataset.folder import Dataset, encode_groups
from noisemill.pipeline.dataset.records.description import parse_description
from noisemill.pipeline.dataset.storage.shards import Sample, encode_flac, write_shard
from noisemill.pipeline.executor import ray_executor
from noisemill.pipeline.report import dataset_page, realised, samples, similarity
from noisemill.pipeline.report.dataset_page import render_report
from noisemill.recipes.fields import Choices
from support import RATE, assert_same_files, hiss, noisemill, read_samples, voice, write, write_corpus


def page_of(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def copied(light_dataset, tmp_path):
    return shutil.copytree(light_dataset.folder, tmp_path / "copy")


@pytest.fixture
def report(executor, monkeypatch):
    monkeypatch.setattr(ray_executor, "open_executor", lambda *_: nullcontext(executor))

    def write(folder, out=None, audits=False):
        audit = write_report(folder, out, audit=audits).audit
        return audit is None or audit.is_sound

    return write


def test_the_figures_are_those_of_the_shards(light_dataset):
    html, every = page_of(light_dataset.folder), read_samples(light_dataset.folder)
    assert "Passed its audit when it was built" in html
    for split in light_dataset.splits:
        in_split = [sample["json"] for sample in every if sample["json"]["split"] == split]
        noises = Counter(noise["group"] for meta in in_split for noise in meta["noises"])
        rooms = [meta["rir"]["group"] for meta in in_split if meta["rir"]]
        counts = len(in_split), len({meta["speaker"] for meta in in_split}), len(noises), len(set(rooms))
        hours = sum(meta["num_samples"] for meta in in_split) / RATE / 3600
        assert [split, f"{hours:.3f}", *map(str, counts), ""] in rows_of(html, "contents")
        for column, asked in (("snr_db", "-5 to 20"), ("level_dbfs", "-35 to -15")):
            spread = [f"{function([meta[column] for meta in in_split]):z.1f}" for function in (min, np.median, max)]
            assert [split, asked, *spread] in rows_of(html, "mixing")
        assert [split, "40%", f"{len(rooms) / len(in_split):.0%}"] in [row[:3] for row in rows_of(html, "mixing")]
        [row] = [row for row in rows_of(html, "noises") if row[0] == split]
        assert noises[row[1]] == int(row[6]) == max(noises.values())

    def cosines(kind):
        rows = [sample[kind] @ sample["speaker"] / np.linalg.norm(sample["speaker"]) for sample in every]
        return np.array(rows) / np.linalg.norm([sample[kind] for sample in every], axis=2)

    [overall] = [row for row in rows_of(html, "similarity") if row[0] == "all"]
    medians = [np.quantile(cosines(kind), 0.5, method="inverted_cdf") for kind in ("positives", "negatives")]
    assert list(map(float, (overall[1], overall[2], overall[4]))) == pytest.approx([len(every), *medians], abs=1e-3)
    by_key, keys = {sample["json"]["key"]: sample for sample in every}, re.findall(r"Key ([0-9a-f]{16})", text_of(html))
    assert {by_key[key]["json"]["split"] for key in keys} == set(light_dataset.splits)
    stored = [by_key[key][side] for key in keys for side in ("noisy", "clean")]
    assert all(np.array_equal(*pair) for pair in zip(audio_of(html), stored, strict=True))


@pytest.mark.parametrize(
    ("asked", "shares"),
    [((0.5, 2.5), [0.25, 0.5, 0.25]), ((3, 3), [0, 0, 1]), (Choices(choices=(0, 0, 1, 3)), [0.5, 0.25, 0.25])],
)
def test_the_recipes_line(asked, shares):
    assert realised._shares(asked, np.arange(4.0)) == pytest.approx(shares)


def test_the_bytes_depend_on_the_dataset_alone(light_dataset, corpus, copied):
    built, url = (light_dataset.folder / "report.html").read_bytes(), f"memory://{uuid.uuid4().hex}"
    assert str(corpus.parent).encode() not in built
    fsspec.filesystem("memory").put(str(copied), url, recursive=True)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.dpi": 7, "image.origin": "lower"}):
        assert render_report(Dataset(url)) == built
    (copied / "report.html").unlink()
    assert noisemill("report", copied).returncode == 0
    assert_same_files(copied, light_dataset.folder)


def test_a_page_goes_elsewhere_and_replaces_no_other_file(report, light_dataset, copied, tmp_path):
    for out, written in (("a.html", "a.html"), ("new/v1.2", "new/v1.2/report.html")):
        report(copied, tmp_path / out)
        assert (tmp_path / written).read_bytes() == (copied / "report.html").read_bytes()
    report(copied, tmp_path / "a.html")
    (mine := tmp_path / "new/report.html").write_text("<h1>Scores</h1>")
    for out, cause in ((mine, "no earlier"), (mine.parent, "no earlier"), (light_dataset.folder, "another dataset")):
        with pytest.raises(UserError, match=cause):
            report(copied, out)
    assert mine.read_text() == "<h1>Scores</h1>"
    with pytest.raises(UserError, match="not a page"):
        report(copied, copied / "index.parquet")
    with pytest.raises(UserError, match=r"Cannot write .* Give --out another place"):
        report(copied, copied / "index.parquet/a.html")
    assert_same_files(copied, light_dataset.folder)


def test_a_build_that_stops_at_its_report_is_unfinished(build, tmp_path, monkeypatch):
    out, encode_json = tmp_path / "dataset", dataset_writer.encode_json
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(dataset_writer, "encode_json", lambda content: 1 / ("sound" in content) and encode_json(content))
        build()
    assert (out / "report.html").exists() and not (out / "dataset.json").exists()
    shard = out / "test/test-000000.tar"
    shard.write_bytes(shard.read_bytes()[:-1] + b"!")
    with pytest.raises(UserError, match="fail their audit"):
        build()
    assert not (out / "report.html").exists()  # It said that the audit had passed.
    assert page_of(build().folder).encode() == render_report(Dataset(out))
    assert "no positives or negatives" in page_of(out)


def test_damage_shows_and_a_new_audit_fails(report, copied):
    (copied / "test/test-000000.tar").unlink()
    shard = copied / "valid/valid-000000.tar"
    shard.write_bytes(bytes(shard.stat().st_size))
    assert report(copied)
    assert (
        "Damaged since it was built Missing, of another size or unreadable: 2 shards"
        in text_of(html := page_of(copied))
        and "verdict good" not in html
    )
    assert not report(copied, audits=True)
    assert "Failed its audit" in (html := page_of(copied)) and "Passed" not in html and str(copied) not in html
    assert "test/test-000000.tar is missing" in text_of(html)


def test_no_verdict_without_an_audit_of_this_dataset(report, copied):
    audit = json.loads((copied / "audit.json").read_text())
    audit["datasets"][0]["splits"]["train"]["samples"] += 1
    for content in (json.dumps(audit), "{"):
        (copied / "audit.json").write_text(content)
        with pytest.raises(UserError, match=r"audit\.json is damaged, or is another dataset's"):
            report(copied)
    (copied / "audit.json").unlink()
    report(copied)
    assert "Not audited" in page_of(copied) and "Passed" not in page_of(copied)


def test_the_groupings_are_the_audits_or_else_a_samples(report, copied, monkeypatch):
    audit = json.loads((copied / "audit.json").read_text())
    separation = audit["datasets"][0].pop("groupings")
    assert rows_of(page_of(copied), "similarity")[1:] == table_rows(separation)
    assert separation["statement"] in (text := text_of(page_of(copied))) and "all 80 anchors" in text
    (copied / "audit.json").write_text(json.dumps(audit))  # As format 3 first wrote it.
    report(rewrite_records(copied))
    # The sample is the whole of so small a dataset. Only the controls follow its order.
    assert [row[:-1] for row in rows_of(page_of(copied), "similarity")[1:]] == [
        row[:-1] for row in table_rows(separation)
    ]
    monkeypatch.setattr(similarity, "MOST_SAMPLES", 30)
    report(copied)
    assert "a seeded sample of 30 of the 80 samples" in text_of(page_of(copied))
    report(copied, audits=True)
    assert rows_of(page_of(copied), "similarity")[1:] == table_rows(separation)


@pytest.mark.slow
@pytest.mark.parametrize("format_version", [1, 2])
def test_the_groupings_of_older_formats(report, released_dataset, format_version):
    old = released_dataset(format_version, embeddings={"semantic": None, "speaker": {"encoder": "whisper-stats"}})
    report(old)
    sampled = rows_of(page_of(old), "similarity")
    assert report(old, audits=True) and sampled[-1][:2] == ["all", "16"]
    assert [row[:-1] for row in rows_of(page_of(old), "similarity")] == [row[:-1] for row in sampled]


@pytest.mark.slow
def test_format_1(report, released_dataset):
    report(old := released_dataset(1))
    assert "Not audited" in page_of(old) and len(audio_of(page_of(old))) == 16
    assert report(old, audits=True) and "<b>Passed its audit</b>" in page_of(old)


def test_provided_pairs_and_sets_without_references(build, tmp_path):
    lines = ["path,clean,speaker,noise,snr_db,test_set"]
    for seed, rest in enumerate(["p0,street,5,", "p1,street,5,", "p8,bus,,official", "p9,,,blind"]):
        clean = write(tmp_path / f"audio/clean{seed}.wav", voice(1.2, seed)).name * ("blind" not in rest)
        write(tmp_path / f"audio/{seed}.wav", voice(1.2, seed) + hiss(1.2, seed))
        lines.append(f"{seed}.wav,{clean},{rest}")
    (tmp_path / "audio/pairs.csv").write_text("\n".join(lines))
    source = {"name": "given", "role": "pairs", "corpus": "table", "path": "pairs.csv", "licence": "CC0"}
    html = page_of(build(tmp_path / "audio", sources=[source]).folder)
    assert len(audio_of(html)) == 7 and ["CC0", "No conditions", "given"] in rows_of(html, "sources")
    assert ["train", "provided", "5.0", "5.0", "5.0"] in rows_of(html, "mixing")
    assert ["blind", "provided", *"\N{EN DASH}" * 3] in rows_of(html, "mixing")
    assert "The noise is not named for" in html


def test_distortions_and_several_noises(build):
    distortions = {"clipping": {"probability": 0.5}, "packet_loss": {"probability": 1}}
    mix = {"distortions": distortions, "noises": [1, 3], "snr_over": "active_speech", "copies": 2}
    dataset = build(mix=mix, splits={"mix": {"test": {"distortions": None}}})
    html, in_train = page_of(dataset.folder), [sample["json"] for sample in read_samples(dataset.folder, "train")]
    clipped = np.mean([len(meta["distortions"]) == 2 for meta in in_train])
    assert ["train", f"{clipped:.0%} (50%)", "100% (100%)", "0%"] in rows_of(html, "mixing")
    assert ["test", "0% (0%)", "0% (0%)", "100%"] in rows_of(html, "mixing")
    assert ["train", "1 to 3", "1", f"{np.mean([len(meta['noises']) for meta in in_train]):.2f}", "3"] in rows_of(
        html, "noises"
    )
    assert "before any distortion, over active speech." in text_of(html) and "Packet loss rate=0." in text_of(html)


@pytest.mark.parametrize("per_sample", [1, 150])
def test_fair_draws_of_noise_have_the_spread_of_chance(per_sample):
    rng, names = np.random.default_rng(0), [f"n{number}" for number in range(400)]
    drawn = [list(rng.choice(names, per_sample, replace=False)) for _ in range(300)]
    rows = pa.table({"noise_groups": drawn, "colour": ["red"] * len(drawn)})
    [row] = realised.noise_use({"train": rows}, {("noise", "train"): set(names)}, MergedGroups([])).table.rows
    assert row[2:4] == [400, 400 - len(np.unique(drawn))]
    assert float(row[-2][:-1]) == pytest.approx(float(row[-1][:-1]), rel=0.1, abs=1)


def test_the_size_does_not_follow_the_dataset(light_dataset, copied):
    """Made-up rows that all point at real samples."""
    count, description = 20_000, json.loads((copied / "dataset.json").read_text())
    index = light_dataset.index().take(np.arange(count) % 80)
    names, splits = [f"{n % 3000}:{'x' * 500}" for n in range(count)], [f"s{n * 100 // count}" for n in range(count)]
    changes = dict.fromkeys(("speaker", "language", "source", "room"), names)
    for name, values in (changes | {"split": splits, "noise_groups": [[name] for name in names]}).items():
        index = index.set_column(index.column_names.index(name), name, pa.array(values))
    pq.write_table(index, copied / "index.parquet")
    (copied / "splits.csv").write_bytes(encode_groups(("noise", *row) for row in zip(names, splits, strict=True)))
    (copied / "audit.json").unlink()
    description["checksums"] = Dataset(rewrite_records(copied)).description.checksums
    description["shards"] = [{**shard, "split": "s0"} for shard in description["shards"]]
    description["splits"] = dict.fromkeys(splits, description["splits"]["train"])
    description["skipped"] = {"silent": {"count": count, "files": names}}
    description["joins"] = [{"groups": [name, f"{name}!"], "files": [], "reason": "copy"} for name in names]
    first = description["recipe"]["sources"][0]
    description["recipe"]["sources"] += [{**first, "name": f"n{n}", "licence": names[n]} for n in range(3000)]
    html = render_report(Dataset(copied, parse_description(description))).decode()
    assert len(re.sub(r"data:(audio|image/jpeg)[^\"]*", "", html)) < 500_000
    counts = (row[2].replace(",", "") for row in rows_of(html, "contents"))
    assert sum(map(int, filter(str.isdecimal, counts))) == 3 * count


def test_only_the_start_of_a_long_clip_is_played(copied):
    pcm = (hiss(600) * 32768).astype(np.int16)
    metadata, flac = read_samples(copied, "test")[0]["json"] | {"num_samples": len(pcm)}, encode_flac(pcm, RATE)
    sample = Sample(metadata, {"noisy": flac, "clean": flac}, {"semantic": np.zeros((30_000, 384), np.float16)})
    _, rows = write_shard(copied, "long.tar", [sample])
    [(_, players)] = dataset_page._examples(samples.SampleReader(Dataset(copied)), {"test": pa.Table.from_pylist(rows)})
    np.testing.assert_array_equal(audio_of(players[0].audio)[0] * 32768, pcm[: 8 * RATE])


@pytest.mark.filterwarnings("error:Glyph")
def test_in_a_browser_users_text_stays_text(build, tmp_path):
    name = "<img src=x onerror=alert(1)>说话人 $\\frac$ {{7*7}}" + "W" * 80
    transcript = '</blockquote><script>alert("你好")</script> &amp; <img src="http://127.0.0.1:9/a.png">'
    root = write_corpus(tmp_path / "audio")
    for path in list(root.glob("speech/*/*.flac")):
        path.rename(path.with_stem(name + path.stem)).with_suffix(".txt").write_text(transcript + " la" * 5000, "utf-8")
    (root / f"speech/s1/{name}.flac").write_bytes(b"no audio")
    for folder in list(root.glob("*/*")):
        folder.rename(folder.with_name(name + folder.name))
    sources = [
        {"name": role, "role": role, "corpus": "folder", "path": role, "licence": "<marquee>CC</marquee>"}
        for role in ("speech", "noise", "rir")
    ]
    splits = {"fractions": {"训练": 0.7, "test": 0.3}, "disjoint": ["speaker", "room"]}
    dataset = build(root, sources=sources, splits=splits)
    assert ["训练", "6", "6"] in rows_of(page_of(dataset.folder), "overlap")
    with opened(dataset.folder / "report.html") as page:
        assert page.locator("blockquote").first.inner_text().startswith(transcript)
        for part in (".example h3", "#skipped", "#noises", "#overlap"):
            assert name in page.locator(part).first.inner_text()
        assert "<marquee>CC</marquee>" in page.inner_text("#sources")
        assert page.evaluate(DECODE_PLAYERS) == list(map(len, audio_of(page_of(dataset.folder))))
        assert page.locator("audio").count() == 16
