# From the repository's root: micromamba create -f environment.yml (or conda env create)
name: ort-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - anywidget>=0.9
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - nbval>=0.11
  - numpy>=1.26
  - onnx>=1.17
  - onnx-ir>=0.1.12
  - pandas>=2.2
  - papermill>=2.6
  - plotly>=6.3
  # pip adds the other dependencies of pyproject.toml. ONNX Runtime comes from PyPI, where its
  # GPU build and its plugins are published.
  - pip:
      - .[gpu]
