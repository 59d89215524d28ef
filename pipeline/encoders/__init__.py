"""Frozen encoders. They import with torch, transformers and NumPy alone; CAM++ imports funasr when it loads."""
