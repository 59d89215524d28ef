"""The networks and their objective. Needs torch, transformers and NumPy alone."""
