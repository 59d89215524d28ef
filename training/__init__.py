"""From shards to enhanced speech: the loader, the models, the trainer and enhancement."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .loader import Batch, ShardLoader

__all__ = ["Batch", "ShardLoader"]


def __getattr__(name: str) -> Any:
    # Lazily, so that the models import on hosts without the data libraries.
    if name in __all__:
        from . import loader

        return getattr(loader, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
