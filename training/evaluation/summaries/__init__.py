"""Statistics of the scores: subsets, means and intervals."""
