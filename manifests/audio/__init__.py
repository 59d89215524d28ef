"""One file's audio: decoding it, probing it, and finding where it is active."""
