"""The child's side. Runs by path under any Python from 3.9 on, with numpy and onnxruntime.

Modules here import one another and `recorder` relatively, and nothing else of `workbench`.
"""
