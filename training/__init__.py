"""From shards to enhanced speech: the loader, the models, the trainer and enhancement."""

from typing import TYPE_CHECKING

from ..recipes.exports import on_first_use

if TYPE_CHECKING:
    from .loader.batches import Batch
    from .loader.shard_loader import ShardLoader

__all__ = ["Batch", "ShardLoader"]
# The models import on hosts without the data libraries.
__getattr__ = on_first_use(__name__, {"Batch": "loader.batches", "ShardLoader": "loader.shard_loader"})
