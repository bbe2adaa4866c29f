"""What exists only in a notebook: panels, magics, the exercises and the graph view."""
