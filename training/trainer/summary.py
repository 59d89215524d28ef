"""The main facts of a run, from its headers and its log. It needs no torch."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...common.error_log import last_error
from ...common.errors import UserError
from ...common.files import Location, locate, without_credentials
from ...common.locks import is_locked
from ...pipeline.cards.licences import rank_licences
from .file_names import LOCK, LOG, MARKER, STATE, WEIGHTS
from .header import HEADER_BUFFER_BYTES, explain_damage, read_values, weights_id

if TYPE_CHECKING:
    from ...pipeline.dataset.folder import Dataset

LOG_TAIL_BYTES = 1 << 16
# Stands for the data of weights that do not say what it was.
UNRECORDED_SOURCE = {"name": "(not recorded)", "corpus": "", "licence": None}


def is_run(path: Location) -> bool:
    """Or one of its weights files."""
    return _is_weights(path) or any((path / name).exists() for name in (MARKER, WEIGHTS))


def info(run: str | Path) -> dict[str, Any]:
    """How far a run has come, its model, its data with their licences, its last log entry and its last error."""
    if not is_run(folder := locate(run)):
        raise UserError(f"{run} holds no run. Give the --out folder of `noisemill train`, or one of its weights files.")
    weights = folder if _is_weights(folder) else folder / WEIGHTS
    summary = summarise_weights(weights) if weights.exists() else {"step": 0, "total_steps": None}
    progress: dict[str, Any] = {"best": None, "last_log": None}
    if weights is not folder:
        progress = {"best": _best(folder / STATE), "last_log": _last_entry(folder / LOG)}
        progress |= {"is_alive": is_locked(folder / LOCK), "last_error": last_error(folder)}
    return {"kind": "run", "is_finished": summary["step"] == summary["total_steps"], **summary, **progress}


def summarise_weights(path: Location) -> dict[str, Any]:
    with explain_damage(path), path.open("rb", HEADER_BUFFER_BYTES) as file:
        values, _, num_values = read_values(path, file)
        if "info" in values:
            raise UserError(f"{path} is for continuing the run. Give its folder.")
        data = values.get("data", [])
        sources = [source for dataset in data for source in dataset["sources"]]
        return {
            "id": weights_id(path),
            "step": values["step"],
            "total_steps": values["total_steps"],
            "stored_values": num_values,
            "sample_rate": values["config"]["model"]["mel"]["sample_rate"],
            "model": values["config"]["model"],
            "sampling": values["config"].get("sampling", {}),
            "encoders": {kind: identity["encoder"] for kind, identity in values["encoders"].items()},
            "data": data,
            "licences": rank_licences(sources or [UNRECORDED_SOURCE]),
        }


def describe_data(datasets: Iterable["Dataset"], origin: Location | None) -> tuple[dict[str, Any], ...]:
    """For a run's header: the training splits of its datasets, then those of the weights file `origin`."""
    from ...pipeline.cards.summary import summarise_dataset

    data = [
        {
            "id": summary["id"],
            "is_inherited": False,
            **{key: summary["splits"]["train"][key] for key in ("samples", "hours")},
            "sources": [{key: source[key] for key in UNRECORDED_SOURCE} for source in summary["sources"]],
        }
        for summary in map(summarise_dataset, datasets)
    ]
    if origin:
        unrecorded = {"id": None, "samples": None, "hours": None, "sources": [UNRECORDED_SOURCE]}
        data += ({**dataset, "is_inherited": True} for dataset in summarise_weights(origin)["data"] or [unrecorded])
    return tuple(data)


def _is_weights(path: Location) -> bool:
    return without_credentials(path).endswith(".safetensors") and path.is_file()


def _best(state: Location) -> dict[str, Any] | None:
    if not state.exists():
        return None
    with explain_damage(state), state.open("rb", HEADER_BUFFER_BYTES) as file:
        values = read_values(state, file).values
        return {"step": step, "valid_loss": values["best_loss"]} if (step := values.get("best_step")) else None


def _last_entry(log: Location) -> dict[str, Any] | None:
    """The last whole line. A run may be writing the next."""
    if not log.exists():
        return None
    with log.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES, 0))
        lines = file.read().split(b"\n")[:-1]
    try:
        return dict(json.loads(lines[-1])) if lines else None
    except (ValueError, TypeError):
        raise UserError(f"{log} is damaged: its last line is no entry. Restore it, or delete that line.") from None
