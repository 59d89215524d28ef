"""The recordings that a dataset is made of, and those that two datasets share."""
