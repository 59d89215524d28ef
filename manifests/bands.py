"""How much of a dataset's speech, noise and rooms fills its rate, by the scan's measures."""

from collections import Counter
from collections.abc import Iterable, Mapping

from ..recipes.reverberation import FULL_SHARE
from .audio.band import lowest_rate
from .clips import Clip
from .records import BandShares

KINDS = {"speech": "speech", "pairs": "speech", "noise": "noise", "rir": "rooms"}  # By role.


def band_shares(clips_by_role: Iterable[tuple[str, Iterable[Clip]]]) -> Mapping[str, BandShares]:
    """Speech and noise count by their length, and rooms by their number."""
    amounts: dict[str, Counter[tuple[int, bool]]] = {kind: Counter() for kind in KINDS.values()}
    for role, clips in clips_by_role:
        for clip in clips:
            if band_hz := clip.measured.bandwidth_hz if clip.measured else clip.band_hz:
                band_hz = min(band_hz, (clip.reference or clip).scanned.info.sample_rate / 2)
                is_full = band_hz >= FULL_SHARE * clip.sample_rate / 2
                amount = 1 if role == "rir" else clip.num_samples
                amounts[KINDS[role]][lowest_rate(band_hz, clip.sample_rate), is_full] += amount
    return {kind: _shares(counted) for kind, counted in amounts.items() if counted}


def _shares(amounts: Counter[tuple[int, bool]]) -> BandShares:
    by_rate: Counter[int] = Counter()
    for (rate, _), amount in sorted(amounts.items()):
        by_rate[rate] += amount
    full, total = sum(amount for (_, is_full), amount in amounts.items() if is_full), amounts.total()
    return BandShares(round(full / total, 4), {rate: round(amount / total, 4) for rate, amount in by_rate.items()})
