"""What every distortion is, and how an input's are drawn, applied and checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .distortions import EFFECTS


def find_contradiction(record: Mapping[str, Any], pcm: np.ndarray, sample_rate: int) -> str | None:
    """What shows that stored audio did not end with this distortion."""
    return EFFECTS[record["kind"]].contradiction(record, pcm, sample_rate)
