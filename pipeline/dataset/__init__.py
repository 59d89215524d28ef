"""A finished dataset: its format, its description, its reader and its export."""
