"""Cleaning recordings with a trained model."""

from typing import TYPE_CHECKING

from ...common.exports import on_first_use

if TYPE_CHECKING:
    from .waveforms import Enhancer

__all__ = ["Enhancer"]
# Its other modules are used without torch.
__getattr__ = on_first_use(__name__, {"Enhancer": "waveforms"})
