"""Asks the hub how large a model's files are, without fetching them."""

from collections.abc import Sequence

from huggingface_hub import HfApi
from huggingface_hub.utils import filter_repo_objects


def hub_sizes(model: str, patterns: Sequence[str]) -> dict[str, int]:
    """The bytes of each file that `fetch` would take, by its name."""
    sizes = {
        entry.path: entry.size for entry in HfApi().list_repo_tree(model, recursive=True) if hasattr(entry, "size")
    }
    return {name: sizes[name] for name in filter_repo_objects(sizes, allow_patterns=list(patterns))}
