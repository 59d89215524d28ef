"""Trains the network of the screen again: `python -m noisemill.training.screen CORPUS`."""
