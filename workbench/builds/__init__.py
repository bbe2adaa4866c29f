"""What is in an ONNX Runtime build, what must ship, and how to build a smaller one."""
