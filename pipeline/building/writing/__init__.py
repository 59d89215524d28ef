"""Renders the planned samples, and writes the shards and the clip store."""
