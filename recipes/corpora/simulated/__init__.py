"""Sources that make their own files."""
