"""The files in a run's folder."""

WEIGHTS, BEST, STATE = "model.safetensors", "best.safetensors", "state.safetensors"
CONFIG, MARKER = "config.yaml", ".noisemill-run"
LOG, EVENTS = "log.jsonl", "tensorboard"
