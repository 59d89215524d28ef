"""Fitting a model: the config, the loop, its processes and the run's folder."""
