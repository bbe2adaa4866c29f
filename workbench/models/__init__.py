"""Find a model, read its graph, and make valid inputs for it."""
