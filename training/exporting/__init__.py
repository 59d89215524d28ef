"""Writing a one-step model as an ONNX file."""
