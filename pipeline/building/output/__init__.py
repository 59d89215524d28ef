"""A build's folder: its lock, its finished files, and what is said when it stops."""
