"""What keeps the device busy, and the paths that a recipe opts in to, as far as a CPU can run them."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
from tiny_transformers import save_half_qwen
from torch.nn.attention import varlen
from torch.nn.functional import scaled_dot_product_attention

from noisemill.common import file_hashes as hashes
from noisemill.common.errors import UserError
from noisemill.pipeline.building.inputs import recipe_fingerprint
from noisemill.pipeline.building.planning.negatives import FEWEST_SEGMENTS, NegativeFiles
from noisemill.pipeline.dataset.records.description import with_storage
from noisemill.pipeline.encoders import options
from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.pipeline.encoders.embeddings import EmbeddingKey
from noisemill.pipeline.encoders.options import Options
from noisemill.pipeline.encoders.qwen2_audio import Qwen2Audio
from noisemill.recipes.embeddings import EncoderChoice, SemanticChoice, SpeakerChoice
from support import RATE, recipe_for, voice

CPU = torch.device("cpu")
CLIPS = [voice(seconds, seed).astype(np.float32) for seed, seconds in enumerate([1.3, 0.4, 2])]


@pytest.fixture(scope="module")
def half_qwen(tiny_qwen, tmp_path_factory):
    return save_half_qwen(tiny_qwen, tmp_path_factory.mktemp("half"))


@pytest.fixture
def on_any_device(monkeypatch):
    monkeypatch.setattr(Options, "check", lambda *_: None)


def largest_error(ours, expected):
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, expected, strict=True))


def test_a_chunk_is_launched_while_the_last_one_still_runs(tiny_qwen):
    embedder = Embedder({"semantic": SemanticChoice(model=str(tiny_qwen))}, CPU)
    chunks = [{EmbeddingKey("semantic", str(n)): (clip * 32768).astype(np.int16)} for n, clip in enumerate(CLIPS)]
    alone = [embedder.embed_all(jobs, RATE) for jobs in chunks]
    all_launched = threading.Barrier(len(chunks), timeout=60)
    embedder.encoders["semantic"].mark = lambda: all_launched.wait
    with ThreadPoolExecutor(len(chunks)) as pool:
        np.testing.assert_equal(list(pool.map(embedder.embed_all, chunks, [RATE] * len(chunks))), alone)


def test_voices_are_dealt_once_each_and_no_sooner_than_a_full_file_needs():
    rng, files, dealt = np.random.default_rng(0), NegativeFiles(9000), []
    for _ in range(60):
        needed = rng.integers(9000, size=800).tolist()
        if segments := files.assign(needed):
            dealt.append(segments)
            assert len(segments) <= len(needed)
        assert all(dealt[file][row] == segment for segment in needed for file, row in [files.places[segment]])
    assert sum(map(len, dealt)) == len(files.places) and min(map(len, dealt[:-1])) >= FEWEST_SEGMENTS


@pytest.mark.parametrize("keys", [{"precision": "fp8"}, {"speedups": ["packed_attention"]}])
def test_what_needs_a_gpu_is_refused_on_a_cpu_and_on_an_old_gpu(half_qwen, monkeypatch, keys):
    choice = SemanticChoice(model=half_qwen, **keys)
    with pytest.raises(UserError, match=r"needs an NVIDIA GPU of compute capability 8\.\d or more.* on cpu"):
        Embedder({"semantic": choice}, CPU)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    with pytest.raises(UserError, match="on cuda"):
        Options.of(choice, CPU).check(torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    Options.of(choice, CPU).check(torch.device("cuda"))


@pytest.mark.parametrize("keys", [{"precision": "fp8"}, {"speedups": ["packed_attention"]}])
def test_an_option_of_another_encoder_is_refused(tmp_path, keys):
    with pytest.raises(UserError, match="is for qwen2-audio, not whisper"):
        recipe_for(tmp_path, tmp_path, embeddings={"semantic": {"encoder": "whisper", **keys}})


@pytest.mark.parametrize(
    ("choice", "capability", "is_build", "expected"),
    [
        (SemanticChoice(), (9, 0), True, Options(compile=True, packed_attention=True)),
        (SemanticChoice(), (9, 0), False, Options(packed_attention=True)),
        (SemanticChoice(), (7, 5), True, Options()),
        (SemanticChoice(speedups=[]), (9, 0), True, Options()),
        (SemanticChoice(encoder="whisper"), (9, 0), True, Options()),
        (SpeakerChoice(), (9, 0), True, Options()),
    ],
)
def test_the_default_speedups_are_those_that_pay_on_the_card(monkeypatch, choice, capability, is_build, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(options, "can_compile", options.has_bfloat16)
    assert Options.of(choice, torch.device("cuda"), is_build) == expected
    assert Options.of(choice, CPU, is_build) == Options()


def test_speedups_do_not_make_another_recipe_and_precision_does(tmp_path):
    choices = [{}, {"speedups": []}, {"speedups": ["compile"]}, {"precision": "fp8"}]
    recipes = (recipe_for(tmp_path, tmp_path, embeddings={"semantic": keys}) for keys in choices)
    *alike, fp8 = map(recipe_fingerprint, recipes)
    assert len(set(alike)) == 1 and fp8 not in alike


def test_fp8_is_close_is_fingerprinted_and_is_recorded(half_qwen, tiny_qwen, on_any_device):
    choice = SemanticChoice(model=half_qwen, precision="fp8", storage="uint8")
    embedder, plain = Embedder({"semantic": choice}, CPU), Qwen2Audio(half_qwen)
    identity = embedder.identities()["semantic"]
    assert identity["fingerprint"] != plain.fingerprint and dict(EncoderChoice.recorded(identity)) == dict(choice)
    assert 0.02 < largest_error(embedder.encoders["semantic"](CLIPS), plain(CLIPS)) < 0.3
    with pytest.raises(UserError, match="needs 16-bit weights"):
        Qwen2Audio(str(tiny_qwen), options=Options(fp8=True))


def test_an_identity_of_an_older_format_is_recorded_with_the_defaults():
    older = {"semantic": {"encoder": "whisper", "model": "a"}, "speaker": {"encoder": "campplus", "model": "a"}}
    semantic, speaker = with_storage(older).values()
    assert dict(EncoderChoice.recorded(semantic)) == dict(SemanticChoice(encoder="whisper", model="a"))
    assert dict(EncoderChoice.recorded(speaker, "b")) == dict(SpeakerChoice(model="b"))


def test_packed_attention_asks_its_kernel_for_what_padded_attention_computes(half_qwen, on_any_device, monkeypatch):
    calls, real = [], varlen.varlen_attn

    def by_definition(query, key, value, bounds, key_bounds, longest, longest_keys, window_size):
        tensors = (each.to("meta") for each in (query, key, value, bounds, key_bounds))
        assert real(*tensors, longest, longest_keys, window_size=window_size).shape == query.shape
        assert bounds.dtype == torch.int32 and longest == bounds.diff().max() and bounds[-1] == len(query)
        calls.append(window_size)
        clips = ([each[a:b].transpose(0, 1) for each in (query, key, value)] for a, b in pairwise(bounds.tolist()))
        outputs = [scaled_dot_product_attention(*qkv, is_causal=window_size == (-1, 0)) for qkv in clips]
        return torch.cat(outputs, dim=1).transpose(0, 1)

    monkeypatch.setattr(varlen, "varlen_attn", by_definition)
    packed, plain = Qwen2Audio(half_qwen, options=Options(packed_attention=True)), Qwen2Audio(half_qwen)
    assert packed.fingerprint == plain.fingerprint
    assert largest_error(packed(CLIPS), plain(CLIPS)) < 0.03 and calls == [(-1, -1)] * 2 + [(-1, 0)] * 2


@pytest.mark.slow
def test_four_graphs_serve_every_layer_and_length(tiny_qwen, monkeypatch):
    graphs, real = [], torch.compile

    def backend(graph, _inputs, **_options):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, **keys: real(function, **keys, backend=backend))
    compiled, plain = Qwen2Audio(str(tiny_qwen), options=Options(compile=True)), Qwen2Audio(str(tiny_qwen))
    for clips in (CLIPS, CLIPS[:1], [CLIPS[0][:961]]):
        assert largest_error(compiled(clips), plain(clips)) < 1e-5
    assert len(graphs) == 4


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """A file that counts as large and old, and the list of the times that it was read."""
    reads, read = [], hashes.read_sha256
    monkeypatch.setattr(hashes, "_entry", lambda state: tmp_path / f"{state}.entry")
    monkeypatch.setattr(hashes, "read_sha256", lambda path: reads.append(path) or read(path))
    for name, value in {"SMALLEST_REMEMBERED_BYTES": 0, "SETTLED_NS": 0, "COARSE_NS": 10**18}.items():
        monkeypatch.setattr(hashes, name, value)
    (path := tmp_path / "weights").write_bytes(b"first")
    return path, reads


def test_a_hash_is_remembered_until_the_file_changes_in_any_way(weights):
    path, reads = weights
    assert hashes.file_sha256(path) == hashes.file_sha256(path) == hashlib.sha256(b"first").hexdigest()
    assert len(reads) == 1
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"other")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashes.file_sha256(path) == hashlib.sha256(b"other").hexdigest()
    for entry in path.parent.glob("*.entry"):
        entry.write_text("0" * 64 + entry.read_text()[64:])
    assert hashes.file_sha256(path) == hashlib.sha256(b"other").hexdigest()


@pytest.mark.parametrize(("name", "value"), [("SETTLED_NS", 10**12), ("COARSE_NS", 1)])
def test_a_new_file_or_one_with_coarse_times_is_read_every_time(weights, monkeypatch, name, value):
    path, reads = weights
    monkeypatch.setattr(hashes, name, value)
    assert hashes.file_sha256(path) == hashes.file_sha256(path) and len(reads) == 2
