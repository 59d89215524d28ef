"""What differs between two datasets, from their records alone."""
