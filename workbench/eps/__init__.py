"""One module for each execution provider."""
