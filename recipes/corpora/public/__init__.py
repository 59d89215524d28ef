"""The public corpora: what each publishes, and how its files are grouped.

Lhotse's recipes for them are not used: one damaged file stops its LibriSpeech recipe, its SLR28 recipe drops the AIR
rooms, and its WHAM! recipe has no locations.
"""
