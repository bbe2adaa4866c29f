"""Running the notebooks: through papermill into a report, or in JupyterLab."""

from workbench.results.quick_imports import defer_iri_grammar

defer_iri_grammar()
