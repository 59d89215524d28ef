from ...pipeline.encoders.ecapa import Ecapa

__all__ = ["Ecapa"]
