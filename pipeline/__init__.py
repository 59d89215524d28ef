"""From manifests to shards: plan, mixing, encoders, the shard format and the Ray executor."""

from typing import TYPE_CHECKING

from ..common.exports import on_first_use

if TYPE_CHECKING:
    from .api import build, diff, download, export, plan, run_audit, write_report
    from .dataset.folder import Dataset
    from .encoders.clip_encoder import ClipEncoder
    from .overview import info

__all__ = ["ClipEncoder", "Dataset", "build", "diff", "download", "export", "info", "plan", "run_audit", "write_report"]
_MODULES = {"ClipEncoder": "encoders.clip_encoder", "Dataset": "dataset.folder", "info": "overview"}
# The encoders import on hosts without the data libraries.
__getattr__ = on_first_use(__name__, dict.fromkeys(__all__, "api") | _MODULES)
