"""Clips laid end to end in time, with gaps between them: a batch for convolutions that needs no padding."""

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from .batching import upload

SEGMENT_FRAMES = 100  # CAM++ pools over segments of this length, counted from each clip's start.


class PackedBatch:
    """Masks and pools (frames, channels) tensors, so that no clip sees a gap or another clip."""

    def __init__(self, starts: np.ndarray, lengths: np.ndarray, num_frames: int, device: torch.device) -> None:
        frames = np.arange(num_frames)
        clips = np.searchsorted(starts, frames, side="right") - 1
        places = frames - starts[clips]
        is_valid = places < lengths[clips]
        opens_segment = is_valid & (places % SEGMENT_FRAMES == 0)
        segments = np.cumsum(opens_segment) - 1
        sizes = np.bincount(segments[is_valid])
        owners = clips[opens_segment]
        clip_weights = (owners == np.arange(len(starts))[:, None]) / lengths[:, None]

        # Of each frame. A gap counts as the end of the clip before it.
        self.clips, self.segments = upload(clips, device), upload(segments, device)
        self.lengths = upload(lengths.astype(np.float32)[:, None], device)
        self._gaps, self._valid = upload(frames[~is_valid], device), upload(frames[is_valid], device)
        self._segment_starts = upload(np.cumsum(sizes) - sizes, device)
        self._clip_weights = upload(clip_weights.astype(np.float32), device)
        self._context_weights = upload((clip_weights[owners] + np.diag(1 / sizes)).astype(np.float32), device)

    def clear_gaps(self, values: torch.Tensor, dim: int = 0) -> torch.Tensor:
        """In place. A convolution then finds at a clip's ends the zeros that it would pad the clip with."""
        return values.index_fill_(dim, self._gaps, 0)

    def means(self, values: torch.Tensor) -> torch.Tensor:
        """(clips, channels)."""
        return self._clip_weights @ self._segment_sums(values)

    def centred(self, values: torch.Tensor) -> torch.Tensor:
        return values - self.means(values).index_select(0, self.clips)

    def contexts(self, values: torch.Tensor) -> torch.Tensor:
        """(segments, channels): each segment's mean plus its clip's."""
        return self._context_weights @ self._segment_sums(values)

    def _segment_sums(self, values: torch.Tensor) -> torch.Tensor:
        # Unlike index_add, this sums in a fixed order on a GPU.
        return embedding_bag(self._valid, values, self._segment_starts, mode="sum")
