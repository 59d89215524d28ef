"""What each shard is to hold, and what an earlier dataset already has of that."""
