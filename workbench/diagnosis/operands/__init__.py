"""Trace a node's operands back to the inputs, sizes and constants that they come from."""
