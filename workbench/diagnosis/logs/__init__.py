"""Reading ONNX Runtime's errors and logs."""
