"""From manifests to shards: plan, mixing, encoders, the shard format and the Ray executor."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import build

__all__ = ["build"]


def __getattr__(name: str) -> Any:
    # Lazily, so that the encoders import on hosts without the data libraries.
    if name == "build":
        from .api import build

        return build
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
