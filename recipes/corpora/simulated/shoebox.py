"""Rectangular rooms simulated by pyroomacoustics, each tuned until its measured RT60 is the one drawn."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ....common.errors import UserError
from ...fields import Range, within
from ...reverberation import measure_rt60
from .source import SimulatedSource

RT60_TOLERANCE = 0.05
GEOMETRY_TRIES = 8
ABSORPTION_TRIES = 5
WALL_CLEARANCE_M = 0.5
DISTANCE_M = (0.5, 3.0)
POSITIONS_FOR_TALKERS = 4
TALKER_ENDING = re.compile(r"-talker-\d+\.flac$")


class ShoeboxSource(SimulatedSource):
    """Rectangular rooms that pyroomacoustics simulates at the dataset's rate, each a group of its own. Rooms grow with
    their reverberation time, and the speaker is 0.5 to 3 m from the microphone. The RIRs are written into the dataset,
    under `rooms/`.
    """

    stem = "room"
    subtype = "PCM_24"
    role: Literal["rir"]
    rooms: int = Field(default=50, ge=1, le=100_000, description="How many rooms to simulate.")
    rt60_s: Annotated[Range, within(0.1, 3)] = Field(
        default=(0.2, 1.0),
        description="The range of reverberation times. Each room's walls are tuned until its measured time is within "
        "5% of its draw.",
    )
    positions: int | None = Field(
        default=None,
        ge=1,
        le=16,
        description="The RIRs in each room, of which all but the first are for competing talkers. null is 4 in a "
        "recipe with talkers, and otherwise 1. Set it if only fresh mixtures will have talkers.",
    )

    @property
    def num_files(self) -> int:
        return self.rooms

    def simulate(self, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
        return next(simulate_room(self.rt60_s, sample_rate, rng))

    @property
    def endings(self) -> list[str]:
        return [".flac", *(f"-talker-{number}.flac" for number in range(1, self.positions or 1))]

    def simulate_group(self, sample_rate: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        return islice(simulate_room(self.rt60_s, sample_rate, rng), self.positions or 1)


def is_for_talkers(path: str) -> bool:
    """Whether an RIR is a further position, where no sample's own speaker stands."""
    return TALKER_ENDING.search(path) is not None


def simulate_room(
    rt60_range_s: tuple[float, float], sample_rate: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """RIRs from ever more positions to one microphone. The walls are tuned for the first."""
    import pyroomacoustics as pra

    pra.constants.set("num_threads", 1)  # Threads change the order of summation, and so the bytes.
    low, high = rt60_range_s
    rt60_s = rng.uniform(low, high)
    lowest, highest = rt60_s * (1 - RT60_TOLERANCE), rt60_s * (1 + RT60_TOLERANCE)
    if high - low > highest - lowest:
        lowest, highest = max(lowest, low), min(highest, high)

    def response(source: np.ndarray) -> np.ndarray:
        material = pra.Material(float(1 - np.exp(-attenuation)))
        room = pra.ShoeBox(size, fs=sample_rate, materials=material, max_order=max_order)
        room.add_source(source).add_microphone(microphone).compute_rir()
        # Later arrivals are incomplete at this order, and over 60 dB down.
        return room.rir[0][0][: round((1.2 * rt60_s + 0.05) * sample_rate)]

    for _ in range(GEOMETRY_TRIES):
        size, source, microphone = _draw_geometry(rt60_s, rng)
        # Sabine's absorption is only a first guess: rooms built from it miss by up to a third.
        attenuation, max_order = pra.inverse_sabine(rt60_s, size)
        for _ in range(ABSORPTION_TRIES):
            measured_s = measure_rt60(rir := response(source), sample_rate)
            if lowest <= measured_s <= highest:
                yield rir
                yield from map(response, _other_positions(size, source, microphone, rng))
            attenuation *= measured_s / rt60_s
    raise UserError(f"No simulated room reached an RT60 of {rt60_s:.2f} s. Change the source's rt60_s, or the seed.")


def _draw_geometry(rt60_s: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rooms grow with RT60, as real ones do, which also bounds the number of image sources."""
    size = rng.uniform([2.6, 2.2, 2.2], [4.0, 3.5, 2.6]) + rt60_s * rng.uniform([3.0, 2.5, 0.8], [7.0, 5.0, 2.0])
    while True:
        source, microphone = rng.uniform(WALL_CLEARANCE_M, size - WALL_CLEARANCE_M, (2, 3))
        if DISTANCE_M[0] <= np.linalg.norm(source - microphone) <= DISTANCE_M[1]:
            return size, source, microphone


def _other_positions(
    size: np.ndarray, source: np.ndarray, microphone: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Without end. Each keeps its distance from the first speaker too."""
    while True:
        position = rng.uniform(WALL_CLEARANCE_M, size - WALL_CLEARANCE_M)
        to_microphone, to_source = np.linalg.norm(position - [microphone, source], axis=1)
        if DISTANCE_M[0] <= to_microphone <= DISTANCE_M[1] and to_source >= DISTANCE_M[0]:
            yield position
