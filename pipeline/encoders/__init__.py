"""Frozen encoders. All but `embedder` import with torch, transformers and NumPy alone."""
