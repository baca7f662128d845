"""ONNX models: reading, writing, and the table of ops."""
