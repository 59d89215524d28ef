"""What every measurement rests on: reading and aligning audio, and the cache of results."""
