"""Finds pretrained weights, and loads all of them or none.

transformers is imported on use, since it would add a second to the start of a model that has no encoders.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from ...common.errors import UserError


@contextmanager
def explain_load_errors(encoder: str, model: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The hub, safetensors, pickle and torch each have their own kinds.
        cause = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
        if not model:
            raise UserError(f"Cannot load the {encoder} encoder: {cause}.") from error
        raise UserError(
            f"Cannot load the {encoder} encoder from {model}: {cause}.\n"
            "Give a Hugging Face id that this machine can reach, or a folder that holds the whole checkpoint."
        ) from error


def fetch(model: str, patterns: Sequence[str]) -> Path:
    """The folder `model`, or the cached files of the hub repository `model` that match `patterns`."""
    if Path(model).is_dir():
        return Path(model)
    if Path(model).is_absolute():
        raise FileNotFoundError("there is no such folder")
    return _download(model, tuple(patterns))


@cache
def _download(model: str, patterns: tuple[str, ...]) -> Path:
    return Path(snapshot_download(model, allow_patterns=list(patterns), tqdm_class=_DelayedBar))


class _DelayedBar(tqdm):
    """Shows for a real download, and not for files that are cached. Without a terminal, it logs lines."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        line = "{desc}: {n_fmt}/{total_fmt}, {rate_fmt}, {remaining} left\n"
        as_log = {"disable": False, "mininterval": 30, "maxinterval": 30, "position": 0, "bar_format": line}
        super().__init__(*args, **{"delay": 2, **kwargs, **({} if sys.stderr.isatty() else as_log)})

    def display(self, *args: Any, **kwargs: Any) -> Any:
        """The hub redraws its bars when it renames them, whatever the delay."""
        return self.format_dict["elapsed"] >= self.delay and super().display(*args, **kwargs)


def read_config(model: str, model_type: str) -> Any:
    from transformers import AutoConfig

    folder = fetch(model, ["config.json"])
    stated_type = json.loads((folder / "config.json").read_bytes()).get("model_type")
    if stated_type != model_type:
        raise ValueError(f"it is a {stated_type} model, not {model_type}")
    return AutoConfig.from_pretrained(folder)


def compute_dtype(config: Any) -> torch.dtype:
    """Half-precision checkpoints run in bfloat16, since Qwen2 overflows in float16."""
    stated = config.dtype or config.get_text_config().dtype  # Some configs give it for the language model only.
    return torch.bfloat16 if stated in (torch.bfloat16, torch.float16) else torch.float32


def without_weights(network_class: Any, config: Any) -> Any:
    """The class is imported by now: a module that is imported under the meta device loses its own tensors."""
    with torch.device("meta"):
        return network_class(config)


def count_bytes(module: torch.nn.Module, dtype: torch.dtype) -> int:
    return sum(parameter.numel() for parameter in module.parameters()) * dtype.itemsize


def load_pretrained(cls: Any, folder: Path, dtype: torch.dtype, attention: str | None = "sdpa", **options: Any) -> Any:
    """transformers fills missing weights with random ones, and only logs it."""
    with _quiet_transformers():
        network, report = cls.from_pretrained(
            folder,
            dtype=dtype,
            attn_implementation=attention,
            use_safetensors=has_safetensors(folder),
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options,
        )
    if wrong := sorted(report["missing_keys"]) + sorted(key for key, *_ in report["mismatched_keys"]):
        raise ValueError(f"{len(wrong)} weights are missing or of the wrong shape, such as {wrong[0]}")
    return network.eval().requires_grad_(False)


def has_safetensors(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("model.safetensors", "model.safetensors.index.json"))


def transformers_files(folder: Path) -> tuple[list[Path], Any]:
    """The weight files that `from_pretrained` reads, and the settings beside them."""
    whole = "model.safetensors" if has_safetensors(folder) else "pytorch_model.bin"
    names = {whole}
    if not (folder / whole).exists():
        names = set(json.loads((folder / f"{whole}.index.json").read_bytes())["weight_map"].values())
    config = json.loads((folder / "config.json").read_bytes())
    for where_it_was_saved in ("transformers_version", "_name_or_path"):
        config.pop(where_it_was_saved, None)
    return [folder / name for name in sorted(names)], config


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its load report calls the unused language-model head unexpected, which reads like a fault."""
    from transformers.utils import logging as transformers_logging

    verbosity, had_bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_bars:
            transformers_logging.enable_progress_bar()
