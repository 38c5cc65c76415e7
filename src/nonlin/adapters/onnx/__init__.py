"""Writes programs as ONNX graphs. Only `writer` imports the onnx package."""
