"""The actors that run the encoders for a build."""
