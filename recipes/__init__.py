"""What to build: the recipe schema, the shipped recipes, and one module per corpus."""
