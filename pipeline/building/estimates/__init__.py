"""What a build will cost in bytes, memory and time."""
