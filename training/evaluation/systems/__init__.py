"""The systems that are compared, and their audio."""
