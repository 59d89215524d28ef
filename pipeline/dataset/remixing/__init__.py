"""The dry clips of a remixable dataset, and fresh mixtures of them."""
