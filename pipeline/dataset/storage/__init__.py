"""The shards: how a sample is written to one, found in it and decoded."""
