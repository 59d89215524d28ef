"""The files in a run's folder."""

WEIGHTS, BEST, STATE = "model.safetensors", "best.safetensors", "state.safetensors"
CONFIG, MARKER, LOCK = "config.yaml", ".noisemill-run", ".lock"
LOG, EVENTS = "log.jsonl", "tensorboard"
