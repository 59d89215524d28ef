"""From manifests to shards: plan, mixing, encoders, the shard format and the Ray executor."""

from typing import TYPE_CHECKING

from ..recipes.exports import on_first_use

if TYPE_CHECKING:
    from .api import build
    from .dataset.folder import Dataset

__all__ = ["Dataset", "build"]
# The encoders import on hosts without the data libraries.
__getattr__ = on_first_use(__name__, {"build": "api", "Dataset": "dataset.folder"})
