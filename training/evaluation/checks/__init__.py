"""Refusals of scores that would mislead: wrong scales, leaks, and estimates of other audio."""
