"""Running the notebooks: through papermill into a report, or in JupyterLab."""
