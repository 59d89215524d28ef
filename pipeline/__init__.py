"""From manifests to shards: plan, mixing, encoders, the shard format and the Ray executor."""
