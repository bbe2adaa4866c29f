notebooks: [lab-folder/01_provider_selection.ipynb]
models: [dense.onnx]
providers: [cpu]
parameters:
  budget: 0.3
