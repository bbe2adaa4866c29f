"""Reading profiling traces."""
