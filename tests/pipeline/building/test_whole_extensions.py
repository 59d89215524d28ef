"""Whole builds with another package's classes, and with the field's libraries."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from noisemill.pipeline import Dataset
from support import (
    COMMAND,
    assert_same_files,
    clean_voice,
    noisemill,
    read_samples,
    source,
    voice,
    write,
)

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[3] / "docs/extending.md"
USE_THE_DATASET = """
import sys
from noisemill.cli.main import main
from noisemill.pipeline import Dataset
from noisemill.training import ShardLoader

dataset = Dataset("data")
assert list(dataset.cuts("train")) and list(dataset.webdataset("train")) and list(ShardLoader("data", "train"))
for sys.argv[1:] in (["audit", "data"], ["report", "data", "--out", "page.html"]):
    try:
        main()
    except SystemExit as end:
        assert not end.code
"""


def test_the_example_package_builds_on_two_workers_and_its_dataset_imports_none_of_it(corpus, tmp_path):
    imports = tmp_path / "imports"
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        # Each module tells of its import, in whichever process.
        telltale = f"with open({str(imports)!r}, 'a') as log: print(__name__, __import__('os').getpid(), file=log)\n"
        (tmp_path / name).write_text(text + telltale * name.endswith(".py"))
    for speaker in range(6):
        for take in range(2):
            write(tmp_path / f"takes/s{speaker}_{take}.flac", clean_voice(1.2, 10 * speaker + take))
    (tmp_path / "noise").symlink_to(corpus / "noise")
    paths = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True, timeout=500
        )
        assert done.returncode == 0, done.stdout + done.stderr

    offline = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check"
    run(sys.executable, "-m", "pip", "install", *offline, "--target", "site", "./studio")
    run(COMMAND, "build", "recipe.yaml", "--out", "data", "--workers", "2")

    samples = read_samples(tmp_path / "data")
    assert len(samples) == 12 and {sample["json"]["speaker"] for sample in samples} == {
        f"studio:s{n}" for n in range(6)
    }
    assert {bool(sample["json"]["distortions"]) for sample in samples} == {True, False}
    for sample in samples:
        assert sample["bands"].shape == (120, 4) and sample["bands"].std() > 0
        spectrum = np.abs(np.fft.rfft(sample["noisy"] - sample["clean"]))
        for record in sample["json"]["distortions"]:
            assert (record["kind"], record["hertz"]) == ("studio_distortion:Hum", 60)
            assert record["gain_db"] < -20 or spectrum.argmax() / 1.2 == pytest.approx(60)
    modules = [line.split()[0] for line in imports.read_text().splitlines()]
    assert "studio_corpus" in modules and "studio_encoder" in modules
    assert modules.count("studio_distortion") > 1  # The driver, and a worker.

    imports.unlink()
    run(sys.executable, "-c", USE_THE_DATASET)
    assert "studio_distortion:Hum" in (tmp_path / "page.html").read_text()
    assert not imports.exists()


def test_librispeech_through_lhotse_with_a_transform_is_the_same_on_one_worker_and_two(build, corpus, tmp_path):
    for speaker in range(100, 106):
        folder, names = tmp_path / f"LibriSpeech/dev-clean/{speaker}/7", [f"{speaker}-7-000{n}" for n in range(2)]
        for take, name in enumerate(names):
            write(folder / f"{name}.flac", voice(1.2, 10 * speaker + take))
        (folder / f"{speaker}-7.trans.txt").write_text("".join(f"{name} TAKE {name}\n" for name in names))
    speech = source("speech", corpus="lhotse-recipe", recipe="librispeech", path=str(tmp_path / "LibriSpeech"))
    transforms = [{"transform": "TanhDistortion", "probability": 1}, {"transform": "AddColorNoise", "probability": 0.5}]
    keys = {"mix": {"distortions": {"audiomentations": transforms}}, "shards": {"samples": 3}}
    on_two = build(sources=[speech, source("noise")], **keys)
    done = noisemill("build", tmp_path / "recipe.yaml", "--out", tmp_path / "one", "--workers", 1)
    assert done.returncode == 0, done.stderr
    assert_same_files(on_two.folder, tmp_path / "one")

    dataset, count = Dataset(tmp_path / "one"), 0
    for split in dataset.splits:
        stored = {sample["json"]["key"]: sample for sample in read_samples(dataset.folder, split)}
        cuts, streamed = list(dataset.cuts(split)), list(dataset.webdataset(split))
        assert sorted(cut.id for cut in cuts) == sorted(sample["__key__"] for sample in streamed) == sorted(stored)
        for cut in cuts:
            np.testing.assert_array_equal(cut.load_audio()[0], stored[cut.id]["noisy"])
        for sample in stored.values():
            assert sample["json"]["text"] == f"TAKE {Path(sample['json']['speech']['path']).stem}"
            drawn = {record["transform"]: record["parameters"] for record in sample["json"]["distortions"]}
            assert 0.01 <= drawn["TanhDistortion"]["distortion_amount"] <= 0.7
        count += len(stored)
    assert count == 12
