"""A dataset's description and tables, and how those of older formats are read."""
