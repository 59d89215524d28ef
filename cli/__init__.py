"""The noisemill command."""
