"""Randomness that depends only on what it is for, never on order or on a shared generator."""

import hashlib
import json

import numpy as np

_ENCODER = json.JSONEncoder(sort_keys=True)


def digest(*parts: object) -> str:
    """The SHA-256, in hex, of values that JSON can hold."""
    return hashlib.sha256(_ENCODER.encode(parts).encode()).hexdigest()


def uniform_draw(*parts: object) -> float:
    """One uniform draw from 0 up to 1, without the cost of a generator."""
    return int(digest(*parts)[:12], 16) / 16**12


def generator(*parts: object) -> np.random.Generator:
    """A generator of its own for a seed, a purpose and a key."""
    return np.random.default_rng(int(digest(*parts), 16))
