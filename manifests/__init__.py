"""What we have: audio files, Lhotse manifests and splits."""
