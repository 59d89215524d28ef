"""Where work runs: a private Ray or a cluster, and the one pool of actors."""

from typing import TYPE_CHECKING

from ...common.exports import on_first_use

if TYPE_CHECKING:
    from .ray_executor import local_executor

__all__ = ["local_executor"]
# Ray must not be imported before embedded_ray has set its environment.
__getattr__ = on_first_use(__name__, {"local_executor": "ray_executor"})
