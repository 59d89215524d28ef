"""The ONNX graph: the loops of `Enhancer` over windows and blocks, around the traced stages.

A trace cannot hold a loop whose length varies, so these are written in ONNX Script. They keep the network's working
memory that of one window.
"""

# ONNX Script is compiled, and not run as the Python that it looks like.
# mypy: ignore-errors

from dataclasses import replace

import onnx
import onnx.inliner
import torch
from onnxscript import DOUBLE, FLOAT, INT64, script
from onnxscript import opset20 as op
from onnxscript.values import Opset

from ..enhancer.recordings import fewest_samples
from ..enhancer.waveforms import BLOCK_FRAMES, WINDOW_OVERLAP, Enhancer
from .stages import Level, Solve, Vocode
from .tracing import DOMAIN, OPSET, trace

IR_VERSION = 9  # The first to have that opset, so that older runtimes open the file.
Waveform = FLOAT["samples"]
stages = Opset(DOMAIN, 1)


def make_graph(enhancer: Enhancer) -> onnx.ModelProto:
    """From `audio` to `enhanced`, both float32 of shape (samples,)."""
    model, config = enhancer.model, enhancer.mel_config
    sampling = replace(enhancer.sampling, steps=1, solver="euler")  # At temperature 0, more steps change nothing.
    hop, bands, margin, vocoder_margin = config.hop, config.bands, config.reach_frames, enhancer.vocoder.reach_frames
    shortest = fewest_samples(config, config.sample_rate)
    window_frames = config.num_frames(round(enhancer.info.window_seconds * config.sample_rate))
    advance, width, columns = 1 - WINDOW_OVERLAP, [bands + 1], [bands, 1]

    # Counts have the shape (1,), which Slice wants, and their division is whole.
    @script(stages)
    def generate(noisy, num_frames):
        size = op.Min(num_frames, window_frames)
        slack = op.Cast(num_frames - size, to=DOUBLE.dtype)
        gaps = op.Ceil(slack / (op.Cast(size, to=DOUBLE.dtype) * advance))
        places = op.Round(op.Range(0, op.Squeeze(gaps) + 1, 1) * (slack / op.Max(gaps, 1)))
        starts = op.Concat(op.Cast(places, to=INT64.dtype), num_frames, axis=0)
        frames = op.Range(0, op.Squeeze(size), 1)
        fade = op.Unsqueeze(op.Cast(op.Min(frames + 1, size - frames), to=FLOAT.dtype), [1])
        # The weighted mels of the window's frames so far, and in the last column the sum of the weights.
        sums = op.ConstantOfShape(op.Concat(size, width, axis=0))
        finished = op.SequenceEmpty()
        for window in range(op.Size(places)):
            start = op.Gather(starts, op.Unsqueeze(window, [0]))
            first, end = op.Max(start - margin, 0), (start + size + margin) * hop
            excerpt, audio = op.Slice(noisy, first * hop, end), op.Slice(noisy, start * hop, end)
            mel = stages.Solve(excerpt, frames + start - first, audio)
            sums = sums + op.Concat(fade * mel, fade, axis=1)
            step = op.Gather(starts, op.Unsqueeze(window + 1, [0])) - start
            total, weight = op.Split(op.Slice(sums, [0], step), columns, axis=1)
            finished = op.SequenceInsert(finished, total / weight)
            sums = op.Slice(op.Pad(sums, op.Concat([0, 0], step, [0], axis=0)), step, step + size)
        return op.ConcatFromSequence(finished, axis=0)

    @script(stages)
    def vocode(generated, noisy, num_frames):
        blocks = op.SequenceEmpty()
        for block in range(op.Squeeze((num_frames - 1) / BLOCK_FRAMES + 1)):
            start = op.Unsqueeze(block, [0]) * BLOCK_FRAMES
            first, stop = op.Max(start - vocoder_margin, 0), start + BLOCK_FRAMES + vocoder_margin
            audio = stages.Vocode(op.Slice(generated, first, stop + 1), op.Slice(noisy, first * hop, stop * hop))
            kept = (start - first) * hop
            blocks = op.SequenceInsert(blocks, op.Slice(audio, kept, kept + BLOCK_FRAMES * hop))
        return op.ConcatFromSequence(blocks, axis=0)

    @script(stages)
    def enhance(audio: Waveform) -> Waveform:
        length = op.Shape(audio)
        noisy, gain, offset = stages.Level(op.Pad(audio, op.Concat([0], op.Max(shortest - length, 0), axis=0)))
        num_frames = op.Shape(noisy) / hop + 1
        enhanced = op.Slice(vocode(generate(noisy, num_frames), noisy, num_frames) / gain + offset, [0], length)
        return enhanced

    # No two sizes of the examples are the same, or the trace would take them to be always so.
    audio, frames = torch.zeros(131 * hop + 1), torch.arange(margin, margin + 119)
    speaker = None if enhancer.enrolled is None else torch.tensor(enhancer.enrolled)[None].float()
    graph = enhance.to_model_proto(ir_version=IR_VERSION)
    graph.functions.extend(
        [
            trace(Level(model.mel, sampling), audio),
            trace(
                Solve(model, sampling, speaker, enhancer.enrolment_frames), audio, frames, audio[margin * hop :].clone()
            ),
            trace(Vocode(model.mel, sampling), torch.zeros(config.num_frames(len(audio)), bands), audio),
        ]
    )
    graph = onnx.inliner.inline_local_functions(graph)
    del graph.opset_import[:]
    graph.opset_import.add(domain="", version=OPSET)
    return graph
