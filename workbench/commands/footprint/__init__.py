"""What is in an ONNX Runtime build, and what must ship?"""
