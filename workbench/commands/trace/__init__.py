"""What does a recorded trace say? Reading one needs no ONNX Runtime."""
