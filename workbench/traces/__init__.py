"""What does the profiling trace say? Reading one needs no ONNX Runtime."""
