"""Every change to a model, and the search for the nodes that a change harms."""
