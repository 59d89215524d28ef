"""The proof that a dataset is whole, true and free of leaks. It reads shards in its own way, on purpose."""
