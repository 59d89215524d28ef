"""The front matter from which Hugging Face `datasets` learns a dataset's shards and types, so that it guesses none."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..dataset.folder import GROUPED_FIELDS, Dataset
from ..encoders.storage import RANGE_SUFFIX

CONFIG = "default"


def hub_layout(dataset: Dataset, summary: Mapping[str, Any]) -> dict[str, Any]:
    """A frozen split whose members differ from the others' is a configuration of its own."""
    names = hub_split_names(name for name, totals in summary["splits"].items() if totals["samples"])
    apart = [name for name in dataset.description.frozen if _features(dataset.origin(name)) != _features(dataset)]
    configs = [_config(CONFIG, dataset, {name: names[name] for name in names if name not in apart}, summary)]
    configs += (_config(f"frozen_{names[name]}", dataset.origin(name), {name: names[name]}, summary) for name in apart)
    infos = [info for _, info in configs]
    return {"configs": [config for config, _ in configs], "dataset_info": infos if apart else infos[0]}


def _config(
    name: str, dataset: Dataset, names: Mapping[str, str], summary: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    files = [{"split": theirs, "path": f"{ours}/{ours}-*.tar"} for ours, theirs in names.items()]
    # With the counts, a load that finds a shard missing or short fails.
    counts = [{"name": theirs, "num_examples": summary["splits"][ours]["samples"]} for ours, theirs in names.items()]
    return (
        # Its cache is keyed by a folder's name and by this entry. Without the id, two versions could share one.
        {"config_name": name, "description": f"noisemill dataset {summary['id']}", "data_files": files},
        {"config_name": name, "features": _features(dataset), "splits": counts},
    )


def hub_split_names(splits: Iterable[str]) -> dict[str, str]:
    """`datasets` allows no hyphen in a split's name, and keeps `all` for itself."""
    splits, names = list(splits), dict[str, str]()
    for split in splits:
        name = split.replace("-", "_")
        while name.lower() == "all" or name in names.values() or (name != split and name in splits):
            name += "_"
        names[split] = name
    return names


def _features(dataset: Dataset) -> list[dict[str, Any]]:
    # Not its Audio type, with which even loading fails unless torchcodec and FFmpeg are installed.
    # Whoever has those can call `cast_column("noisy.flac", datasets.Audio())`.
    types: dict[str, dict[str, Any]] = {"noisy.flac": {"dtype": "binary"}}
    if any(totals.has_references for totals in dataset.description.splits.values()):
        types["clean.flac"] = {"dtype": "binary"}
    further = dict.fromkeys(name for split in dataset.splits for name in dataset.further_audio(split))
    types |= {f"{name}.flac": {"dtype": "binary"} for name in further}
    types["json"] = {"dtype": "json"}  # Each distortion, and each source's columns, give it another shape.
    for name, encoder in dataset.description.encoders.items():
        types[f"{name}.npy"] = _array(encoder.storage, 1 if encoder.frames_per_second is None else 2)
        if encoder.storage == "uint8":
            types[f"{name}{RANGE_SUFFIX}.npy"] = _array("float16", 3)
        if name == "speaker":
            types |= {f"{grouped}.npy": _array(encoder.storage, 2) for grouped in GROUPED_FIELDS}
            types |= {"enrolment.npy": _array(encoder.storage, 1)} if "enrolment" in further else {}
    types |= {name: {"dtype": "string"} for name in ("__key__", "__url__")}
    return [{"name": name, **feature} for name, feature in types.items()]


def _array(dtype: str, dimensions: int) -> dict[str, Any]:
    return {"list": dtype if dimensions == 1 else _array(dtype, dimensions - 1)}
