"""One folder for each command: run, result, findings and plots."""
