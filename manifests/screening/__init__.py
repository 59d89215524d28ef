"""Leaves out the targets that are not clean speech, and records why."""
