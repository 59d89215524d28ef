"""Grids of configs and seeds, trained side by side and scored in one table."""
