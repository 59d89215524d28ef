"""Fetching and unpacking the public corpora."""
