"""Times Qwen2-Audio and CAM++ beside their libraries' own forward passes, and checks that the outputs agree.

    python benchmarks/encoder_speed.py cpu     # real widths, 2 + 2 layers
    python benchmarks/encoder_speed.py gpu     # full size: needs about 40 GB
    python benchmarks/encoder_speed.py gpu --tiny --device cpu    # the same code, to try it without a GPU

The weights are random. It runs from a bare checkout, and needs torch and transformers, and for CAM++ funasr and
kaldi-native-fbank. The exit status is 1 if outputs differ or a target is missed; --tiny has no targets.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
import transformers

# The checkout's folders as the package, which need not be installed.
sys.modules["noisemill"] = ModuleType("noisemill")
sys.modules["noisemill"].__path__ = [str(Path(__file__).resolve().parents[1])]

from noisemill.pipeline.encoders import CampPlus, Qwen2Audio  # noqa: E402

RATE = 16000
AUDIO_TOKEN = 151646
# Relative error. bfloat16 rounds by 0.4% at each step, and a GPU's convolutions run in TF32.
QWEN_TOLERANCE = 0.08
CAMPPLUS_TOLERANCE = {"cpu": 1e-3, "cuda": 5e-2}
CLIPS_PER_SAMPLE = 4  # The anchor, two positives and the clean speech.
STOCK_BATCHES = (4, 8, 16, 32, 64)

Clips = Sequence[np.ndarray]
Encode = Callable[[Clips], list[np.ndarray]]


def make_clips(seconds: Sequence[float], seed: int = 0) -> list[np.ndarray]:
    """Buzzes that glide and swell, in noise."""
    rng, clips = np.random.default_rng(seed), []
    for duration_s in seconds:
        time_s = np.arange(round(duration_s * RATE)) / RATE
        cycles = np.cumsum(rng.uniform(90, 240) * (1 + 0.2 * np.sin(rng.uniform(2, 5) * time_s))) / RATE
        buzz = (cycles % 1 - 0.5) * np.sin(rng.uniform(3, 9) * time_s) ** 2
        clips.append((0.3 * buzz + rng.normal(0, rng.uniform(0.003, 0.05), len(time_s))).astype(np.float32))
    return clips


def draw_durations(num_calls: int, num_samples: int) -> list[list[float]]:
    """Every call has other lengths, as in a build. The first call only warms up."""
    return np.random.default_rng(0).uniform(2, 12, (num_calls, num_samples)).tolist()


class RandomQwen(Qwen2Audio):
    """Made on the device, to spare writing and reading 15 GB."""

    def __init__(self, device: torch.device, layers: int, tiny: bool) -> None:
        audio = {"d_model": 32, "encoder_attention_heads": 2, "encoder_ffn_dim": 64} if tiny else {}
        text = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2} if tiny else {}
        text |= {"num_hidden_layers": layers, "intermediate_size": 64 if tiny else 11008, "vocab_size": 156032}
        config = transformers.Qwen2AudioConfig(
            audio_config={"model_type": "qwen2_audio_encoder", "encoder_layers": layers, **audio},
            text_config={"model_type": "qwen2", "rms_norm_eps": 1e-5, **text},
            audio_token_index=AUDIO_TOKEN,
        )
        with device:
            network = transformers.Qwen2AudioModel._from_config(config, dtype=torch.bfloat16)
        self.device, self.extractor = device, transformers.WhisperFeatureExtractor(feature_size=128)
        self._adopt(network.eval().requires_grad_(False), self.extractor)

    @torch.inference_mode()
    def stock(self, clips: Clips, batch_size: int = 1) -> list[np.ndarray]:
        """transformers at its best: no head, batches sorted by length, and features computed on the device."""
        order, outputs = sorted(range(len(clips)), key=lambda number: len(clips[number])), {}
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            features = self.extractor(
                [clips[number] for number in batch],
                sampling_rate=RATE,
                return_attention_mask=True,
                return_tensors="pt",
                device=str(self.device),
            )
            counts = (features.attention_mask.sum(dim=1) + 1) // 4
            is_token = torch.arange(int(counts.max()) + 1) <= counts[:, None]
            ids = AUDIO_TOKEN * is_token
            ids[:, 0] = AUDIO_TOKEN + 1
            hidden = self.network(
                input_ids=ids.to(self.device),
                attention_mask=is_token.long().to(self.device),
                input_features=features.input_features.to(self.device, self.network.dtype),
                feature_attention_mask=features.attention_mask.to(self.device),
                use_cache=False,
            ).last_hidden_state
            for number, row, count in zip(batch, hidden.float().cpu().numpy(), counts.tolist(), strict=True):
                outputs[number] = row[1 : count + 1]
        return [outputs[number] for number in range(len(clips))]


def random_campplus(device: torch.device) -> tuple[Encode, Encode]:
    """Ours, and funasr's a clip at a time, at full size."""
    from funasr.models.campplus.model import CAMPPlus
    from funasr.models.campplus.utils import extract_feature

    network = CAMPPlus(memory_efficient=False)
    # Without real batch statistics, a random network maps every clip to one vector.
    for module in network.modules():
        if hasattr(module, "momentum"):
            module.momentum = None
    with torch.no_grad():
        network(extract_feature(list(map(torch.from_numpy, make_clips([3] * 8, seed=1))))[0])
    with tempfile.TemporaryDirectory() as folder:
        torch.save(network.state_dict(), Path(folder) / "model.pt")
        ours = CampPlus(folder, device)
    network.eval().to(device)

    @torch.inference_mode()
    def stock(clips: Clips) -> list[np.ndarray]:
        return [network(extract_feature([torch.from_numpy(clip)])[0].to(device))[0].cpu().numpy() for clip in clips]

    return ours, stock


class Report:
    def __init__(self, clock: Callable[[], float], has_targets: bool) -> None:
        self.clock, self.has_targets, self.failed = clock, has_targets, False

    def time(self, name: str, encode: Encode, calls: Sequence[Clips]) -> tuple[float, list[np.ndarray]]:
        """The seconds that all the calls take, and the last one's outputs."""
        started = self.clock()
        for clips in calls:
            outputs = encode(clips)
        seconds = self.clock() - started
        print(f"{name:52}{seconds:8.2f} s{duration_s(calls) / seconds:10.2f}x real time", flush=True)
        return seconds, outputs

    def agree(self, ours: Sequence[np.ndarray], stock: Sequence[np.ndarray], tolerance: float) -> None:
        error = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, stock, strict=True)])
        self._check(f"largest relative error {error:.1e}, limit {tolerance:g}", bool(error <= tolerance))

    def reach(self, name: str, ratio: float, target: float) -> None:
        if self.has_targets:
            self._check(f"{ratio:.2f}x {name}, target {target:g}x", ratio >= target)
        else:
            print(f"  {ratio:.2f}x {name}")

    def _check(self, text: str, holds: bool) -> None:
        print(f"  {text}: {'holds' if holds else 'FAILS'}", flush=True)
        self.failed |= not holds


def duration_s(calls: Sequence[Clips]) -> float:
    return sum(len(clip) for clips in calls for clip in clips) / RATE


def compare_campplus(report: Report, device: torch.device, durations: list[list[float]]) -> tuple[float, float]:
    """Our seconds and funasr's."""
    calls = [make_clips(np.repeat(each, CLIPS_PER_SAMPLE).tolist(), seed) for seed, each in enumerate(durations)]
    ours, stock = random_campplus(device)
    ours(calls[0]), stock(calls[0][:CLIPS_PER_SAMPLE])
    stock_s, expected = report.time("CAM++, funasr a clip at a time", stock, calls[1:])
    ours_s, outputs = report.time("CAM++, ours", ours, calls[1:])
    report.agree(outputs, expected, CAMPPLUS_TOLERANCE[device.type])
    return ours_s, stock_s


def cpu_rows(report: Report, device: torch.device, tiny: bool, encoders: Sequence[str]) -> None:
    if "qwen2-audio" in encoders:
        qwen = RandomQwen(device, layers=2, tiny=tiny)
        qwen(make_clips([1]))
        ours_s = {}
        for seconds, target in ((3, 3.5), (10, 1.8)):
            # One clip, since stock takes long: ours gains nothing from batching here.
            calls = [make_clips([seconds])]
            stock_s, expected = report.time(f"Qwen2-Audio, {seconds} s, stock", qwen.stock, calls)
            ours_s[seconds], outputs = report.time(f"Qwen2-Audio, {seconds} s, ours", qwen, calls)
            report.agree(outputs, expected, QWEN_TOLERANCE)
            report.reach("stock", stock_s / ours_s[seconds], target)
        # Where bfloat16 is emulated, stock is faster in float32, at twice the memory.
        qwen.network.float()
        for seconds in ours_s:
            stock_s, _ = report.time(f"Qwen2-Audio, {seconds} s, stock in float32", qwen.stock, [make_clips([seconds])])
            print(f"  {stock_s / ours_s[seconds]:.2f}x stock in float32")
    if "campplus" in encoders:
        campplus_s, funasr_s = compare_campplus(report, device, draw_durations(2, 2 if tiny else 16))
        report.reach("funasr", funasr_s / campplus_s, 1.7)


def gpu_rows(report: Report, device: torch.device, tiny: bool, encoders: Sequence[str]) -> None:
    durations = draw_durations(2, 4) if tiny else draw_durations(5, 128)
    qwen_s = None
    if "qwen2-audio" in encoders:
        qwen = RandomQwen(device, layers=2 if tiny else 32, tiny=tiny)
        warm_up, *calls = [make_clips(seconds, seed) for seed, seconds in enumerate(durations)]
        qwen(warm_up), qwen.stock(warm_up[:4])
        qwen_s, outputs = report.time("Qwen2-Audio, ours", qwen, calls)
        single_s, expected = report.time("Qwen2-Audio, stock a clip at a time", qwen.stock, calls)
        report.agree(outputs, expected, QWEN_TOLERANCE)
        best_s = single_s
        for size in STOCK_BATCHES[: 1 if tiny else None]:
            stock = partial(qwen.stock, batch_size=size)
            try:
                stock(warm_up)
                stock_s, batched = report.time(f"Qwen2-Audio, stock in batches of {size}", stock, calls)
            except torch.OutOfMemoryError:
                break
            report.agree(outputs, batched, QWEN_TOLERANCE)
            best_s = min(best_s, stock_s)
        print(f"  {single_s / qwen_s:.2f}x stock a clip at a time")
        report.reach("the best stock batch", best_s / qwen_s, 1.5)
        report.reach("real time", duration_s(calls) / qwen_s, 1200)
    if "campplus" in encoders:
        campplus_s, _ = compare_campplus(report, device, durations)
        if qwen_s:
            report.reach("as fast for a sample's four clips as Qwen2-Audio for one", qwen_s / campplus_s, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", choices=["cpu", "gpu"])
    parser.add_argument("--only", choices=["qwen2-audio", "campplus"])
    parser.add_argument("--device", help="cpu or cuda, as the rows say, unless given")
    parser.add_argument("--tiny", action="store_true", help="a narrow Qwen2-Audio and few clips")
    arguments = parser.parse_args()
    device = torch.device(arguments.device or {"cpu": "cpu", "gpu": "cuda"}[arguments.rows])
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To try the benchmark without one, add --tiny --device cpu.")
    torch.manual_seed(0)
    torch.set_num_threads(1)  # As a build's encoders have, all but Qwen2-Audio on a CPU.
    on_gpu = device.type == "cuda"
    hardware = torch.cuda.get_device_name(device) if on_gpu else f"One {torch.backends.cpu.get_cpu_capability()} core"
    print(f"{hardware}, torch {torch.__version__}, transformers {transformers.__version__}")
    # Outputs are on the host when a call returns, so the GPU has finished by then.
    report = Report(time.perf_counter if on_gpu else time.process_time, has_targets=not arguments.tiny)
    rows = cpu_rows if arguments.rows == "cpu" else gpu_rows
    rows(report, device, arguments.tiny, [arguments.only] if arguments.only else ["qwen2-audio", "campplus"])
    sys.exit(report.failed)


if __name__ == "__main__":
    main()
