"""One sample: its plan, which makes every draw, and the pure functions that render it."""
