"""The public corpora: what each publishes, and how its files are grouped."""
