"""Writes a dataset's samples as loose files and manifests."""
