"""Frozen encoders. They import with torch, transformers and NumPy alone; CAM++ loads one file of funasr."""
