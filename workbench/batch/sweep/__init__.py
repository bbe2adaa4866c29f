"""Run a grid of notebooks: read it, plan it, run its cells here or on a cluster, index them."""
