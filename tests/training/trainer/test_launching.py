"""What keeps a GPU busy, as far as a CPU can show it."""

import threading
from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from tiny_models import AUGMENTED, WIDTHS, batch_of, tiny
from torch.nn import functional as F
from torch.nn.attention import varlen
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from noisemill.common.errors import UserError
from noisemill.training.enhancer import waveforms as enhancer_module
from noisemill.training.enhancer.waveforms import Enhancer
from noisemill.training.models import cuda_graphs, dit, sampling
from noisemill.training.models.attention import PackedAttention, rotate
from noisemill.training.trainer import learner as learner_module
from noisemill.training.trainer.checkpoint import RunInfo, save_checkpoint
from noisemill.training.trainer.feeding import feed
from noisemill.training.trainer.learner import Learner
from support import RATE, voice

CPU = torch.device("cpu")


class Operations(TorchDispatchMode):
    """Counts kernels by name. Views launch nothing."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.overloadpacket.__name__
        if name == "index" and any(index is not None and index.dtype == torch.bool for index in arguments[1]):
            name = "nonzero"
        self.counts[name] += not function.is_view
        return function(*arguments, **keywords or {})

    @property
    def waits(self):
        return sum(self.counts[name] for name in ("_local_scalar_dense", "nonzero", "masked_select", "equal"))


class Copies(TorchFunctionMode):
    """Counts the copies that would block on a GPU. On a CPU they never reach the dispatcher."""

    def __init__(self, on_host=()):
        super().__init__()
        self.waits, self.on_host = 0, set()
        cuda_graphs.map_tensors(self.on_host.add, on_host)

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), keywords or {}
        is_upload = name in ("tensor", "as_tensor") or (name == "to" and arguments[0] in self.on_host)
        moves = is_upload and any(
            isinstance(argument, torch.device) for argument in (*arguments[1:], *keywords.values())
        )
        # Ranks add up their tallies in float64, on the host.
        reads = name in ("tolist", "cpu") and arguments[0].dtype != torch.float64
        self.waits += reads or (moves and not keywords.get("non_blocking"))
        return function(*arguments, **keywords)


class Tape(TorchDispatchMode):
    """Stands in for CUDA's capture: it notes each kernel with its very tensors, and replays no Python."""

    def __init__(self):
        super().__init__()
        self.kernels, self.overwritten = [], []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        assert function is not torch.ops.aten._local_scalar_dense.default, "capture cannot wait"
        if torch.Tag.inplace_view in function.tags or function.is_view:
            return function(*arguments, **keywords or {})
        if function._schema.is_mutable:
            self.overwritten.append((arguments[0].detach(), arguments[0].detach().clone()))
        output = function(*arguments, **keywords or {})
        self.kernels.append((partial(function, *arguments, **keywords or {}), output))
        return output

    @torch.no_grad()
    def replay(self):
        for kernel, output in self.kernels:
            for place, value in zip(tree_leaves(output), tree_leaves(kernel()), strict=True):
                if place is not value and place is not None:
                    place.data.copy_(value)


@pytest.fixture
def tapes(monkeypatch):
    """`compile` as on a GPU, but with tapes for graphs and without the compiler."""
    made = []

    class Recorder:
        def __init__(self, device): ...

        def run(self, work):
            return work()

        def capture(self, work):
            with Tape() as tape:
                output = work()
            for place, before in reversed(tape.overwritten):
                place.data.copy_(before)
            made.append(tape)
            return tape.replay, output

    monkeypatch.setattr(cuda_graphs, "Recorder", Recorder)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    for module in (learner_module, sampling):
        monkeypatch.setattr(module, "can_replay", lambda device: True)
    return made


@pytest.mark.parametrize("name", ["ss-fmse", "hfmse", "hfmse-small", "combined"])
def test_a_step_waits_once_and_draws_nothing(name):
    learner = Learner(*tiny(name, AUGMENTED), CPU)
    for step in (1, 2):
        batches = learner.prepare([batch_of(9000, 4000), batch_of(3000)], step)
        with Copies(tuple(batches)) as copies, Operations() as operations:
            learner.step(batches, step, 1e-3)
        assert (copies.waits, operations.waits) == (1, 0)
        assert not [name for name in operations.counts if name.startswith(("rand", "normal", "uniform"))]
        assert operations.counts["_fused_adamw_"] == operations.counts["_foreach_lerp_"] == 1


@pytest.mark.parametrize("name", ["combined", "hfmse-small"])
def test_replayed_steps_equal_plain_ones(tapes, name):
    plain, replayed = (
        Learner(*tiny(name, AUGMENTED, f"trainer.compile={compiles}"), CPU) for compiles in (False, True)
    )
    lengths = [(7000, 3000), (6500, 5000), (2000,), (8000, 2500), (2100,), (4500, 4400), (3000,)]
    for step in range(1, len(lengths)):
        batches = [batch_of(*sizes) for sizes in lengths[step - 1 : step + 1]]
        (tally, norm), (expected, expected_norm) = (
            learner.step(learner.prepare(batches, step), step, 1e-3) for learner in (replayed, plain)
        )
        assert tally.counts == expected.counts and tally.sums == pytest.approx(expected.sums, rel=1e-4)
        assert norm == pytest.approx(expected_norm, rel=1e-3)
    assert len(tapes) == 2


def test_a_replayed_solver_equals_the_plain_one(tapes):
    model, config = tiny("hfmse-small", "sampling={steps: 2, solver: midpoint, guidance: 1}")
    clips = [(n, torch.randn(n, 300), torch.randn(n, 100)) for n in (200, 210, 220, 215)]
    plain = dict(sampling.generate_each(model.eval(), clips, config.sampling))
    replayed = dict(sampling.generate_each(sampling.for_inference(model, CPU), clips, config.sampling))
    torch.testing.assert_close(replayed, plain)
    assert len(tapes) == 1


@pytest.mark.parametrize("reach", ["null", 3])
def test_packed_attention_equals_masked(monkeypatch, reach):
    model, _ = tiny("ss-fmse-a", f"model.backbone.attention_reach={reach}")
    is_real = torch.arange(12) < torch.tensor([[12], [5], [1]])
    arguments = torch.randn(3, 12, 100), torch.rand(3), torch.randn(3, 12, 100), is_real
    expected = model.velocity(*arguments[2:])(*arguments[:2])
    monkeypatch.setattr(PackedAttention, "suits", lambda *_: True)

    def by_sequence(query, key, value, bounds, _, longest, __, window_size):
        sizes, outputs = bounds.diff().tolist(), []
        assert bounds.dtype == torch.int32 and max(sizes) <= longest
        for qkv in zip(*(each.transpose(0, 1).split(sizes, dim=1) for each in (query, key, value)), strict=True):
            mask = torch.ones(qkv[0].shape[1], qkv[0].shape[1], dtype=torch.bool)
            mask = mask if window_size == (-1, -1) else mask.triu(-window_size[0]).tril(window_size[1])
            outputs.append(F.scaled_dot_product_attention(*qkv, mask))
        return torch.cat(outputs, dim=1).transpose(0, 1).contiguous()

    with monkeypatch.context() as patch:
        patch.setattr(varlen, "varlen_attn", by_sequence)
        torch.testing.assert_close(
            model.velocity(*arguments[2:])(*arguments[:2])[is_real], expected[is_real], atol=1e-5, rtol=1e-4
        )


def test_one_traced_graph_serves_every_block_and_shape_with_packed_attention(monkeypatch):
    """The kernel itself needs a GPU. Without data, torch still checks the call and its gradient's."""
    model, graphs = tiny("ss-fmse-a")[0].to("meta"), []
    torch.compiler.reset()
    model.compile_parts()
    monkeypatch.setattr(PackedAttention, "suits", lambda *_: True)
    with torch.compiler.set_stance(force_backend=lambda graph, _, **__: graphs.append(graph) or graph):
        for rows, frames in ((4, 50), (5, 70), (3, 64)):
            x_t = torch.empty(rows, frames, 100, device="meta")
            model.velocity(x_t, x_t[..., 0] > 0)(x_t, x_t[:, 0, 0]).sum().backward()
    assert len(graphs) == 1 and "varlen_attn" in graphs[0].code


def test_the_compiled_rotation_equals_the_plain_one(monkeypatch):
    qkv, angles = torch.randn(2, 7, 3, 4, 8), torch.randn(7, 1, 1, 4)
    rotation = torch.stack([angles.cos(), angles.sin()], dim=-1)
    expected = rotate(qkv, rotation)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(rotate(qkv, rotation), expected)


@pytest.mark.parametrize(("frames", "kernel"), [(1, 31), (37, 31), (40, 7), (6, 1)])
def test_a_gpus_product_equals_the_convolution_and_has_its_gradients(frames, kernel):
    layer = torch.nn.Conv1d(48, 48, kernel, padding=kernel // 2, groups=16)
    hidden = torch.randn(3, frames, 48, requires_grad=True)
    ours, expected = (
        (output, *torch.autograd.grad(output.square().sum(), (hidden, *layer.parameters())))
        for output in (dit._convolve_by_product(hidden, layer), layer(hidden.mT).mT)
    )
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "setting", "has_compiler", "compiles"),
    [
        ("ss-fmse", "null", True, True),
        ("ss-fmse", "null", False, False),
        ("ss-fmse", "false", True, False),
        ("quick", "null", True, False),
    ],
)
def test_a_transformer_is_compiled_by_default_where_that_can_be_done(
    monkeypatch, name, setting, has_compiler, compiles
):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda function, **_: compiled.append(function) or function)
    monkeypatch.setattr(learner_module, "can_compile", lambda device: has_compiler)
    Learner(*tiny(name, f"trainer.compile={setting}"), CPU)
    assert bool(compiled) == compiles


def test_a_solver_step_launches_few_kernels():
    model, config = tiny("ss-fmse-a", "model.backbone.layers=16")
    inputs = torch.randn(1, 9, 100), torch.ones(1, 9, dtype=torch.bool), torch.randn(1, 9, 100)
    with Operations() as one:
        sampling.generate(model.eval(), *inputs, replace(config.sampling, steps=1))
    with Copies() as copies, Operations() as two:
        sampling.generate(model, *inputs, replace(config.sampling, steps=2))
    step = two.counts - one.counts
    assert step.total() <= 12 * 16 + 20 and not {"cos", "arange", "where", "cat"} & step.keys()
    assert step["addmm"] == 4 * 16 + 1 and copies.waits == two.waits == 0


class Loader:
    num_workers, taken = 1, 0

    def __iter__(self):
        for length in (3000, 4000, 5000):
            self.taken += 1
            yield batch_of(length)

    def state_dict(self):
        return {"taken": self.taken}


def test_steps_are_prepared_ahead_with_their_own_state_and_errors_in_turn():
    learner, loader, threads, ahead = Learner(*tiny("ss-fmse", "trainer.accumulation=2"), CPU), Loader(), set(), []
    reached = threading.Event()

    def check(batch):
        threads.add(threading.current_thread())
        if loader.taken == 6:
            reached.set()
            raise UserError("bad batch")
        return batch

    with closing(feed(loader, learner, range(7, 20), lambda batches: map(check, batches))) as steps:
        ahead += [next(steps), next(steps)]
        assert reached.wait(60)
        ahead.append(next(steps))
        with pytest.raises(UserError, match="bad batch"):
            next(steps)
    assert [state["taken"] for _, state in ahead] == [2, 3, 5] and threading.current_thread() not in threads
    for step, (drawn, _) in enumerate(ahead, start=7):
        assert torch.equal(drawn[0].draws.x_0, learner.prepare([drawn[0].batch], step)[0].draws.x_0)


@pytest.fixture
def enhancer_of(tmp_path, monkeypatch):
    """With encoders that only note their calls."""

    class Encoders:
        def __init__(self):
            self.calls = []

        def embed(self, kind, clips, rate):
            self.calls.append((kind, [len(clip) for clip in clips]))
            shapes = [(len(clip) // 640, 6) if kind == "semantic" else (5,) for clip in clips]
            return [np.full(shape, clip.std(), np.float32) for shape, clip in zip(shapes, clips, strict=True)]

    def make(name, *overrides, **options):
        model, config = tiny(name, *overrides)
        encoders = {kind: {"width": WIDTHS[kind]} for kind in config.model.embeddings}
        save_checkpoint(tmp_path, model, RunInfo(config, encoders, (-35, -15), 3, {}, step=1, total_steps=1))
        return Enhancer(tmp_path, "cpu", steps=1, **options)

    monkeypatch.setattr(Enhancer, "_load_encoders", lambda *_: Encoders())
    return make


@pytest.mark.parametrize(("crop_seconds", "frames"), [(1, 63), ("null", 188)])
def test_windows_are_as_long_as_what_was_trained(enhancer_of, crop_seconds, frames):
    enhancer, seen = enhancer_of("ss-fmse-b2", f"data.crop_seconds={crop_seconds}"), set()
    conditions = enhancer.model.conditions
    enhancer.model.conditions = lambda inputs: seen.add(inputs.mel.shape[1]) or conditions(inputs)
    enhancer.enhance(voice(7), RATE)
    assert seen == {frames}
    # In format 2 the speaker encoder heard whole samples, and longest_seconds is theirs.
    assert min(dict(enhancer.embedder.calls)["speaker"]) > 2.9 * RATE


def test_windows_share_the_encoders_calls_and_the_waits(enhancer_of, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    monkeypatch.setitem(sampling.BATCH_FRAMES, "cpu", 2048)
    clips = [voice(12), 0.5 * voice(12, 1)]
    plain, compiled = enhancer_of("ss-fmse"), enhancer_of("ss-fmse", compile=True)
    with Copies() as copies:
        expected = plain.enhance_many(clips, RATE)
    assert [len(lengths) for _, lengths in plain.embedder.calls] == [5] * 4
    assert copies.waits == 1 + len(clips)  # One batch of ten windows, and a block of audio for each clip.
    np.testing.assert_array_equal(compiled.enhance_many(clips, RATE), expected)
    assert [len(lengths) for _, lengths in compiled.embedder.calls] == [10] * 2
    monkeypatch.setattr(enhancer_module, "ENCODER_CALL_SECONDS", 5)
    np.testing.assert_array_equal(compiled.enhance_many(clips, RATE), expected)
    assert [len(lengths) for _, lengths in compiled.embedder.calls[2:]] == [2] * 10
