"""A grid of notebook runs, on one machine or on many."""
