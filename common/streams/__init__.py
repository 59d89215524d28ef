"""Reads users' files from start to end, wherever they lie: on a disk, at a URL, or in an archive at either."""
