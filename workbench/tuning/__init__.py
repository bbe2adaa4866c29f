"""Combine the other answers into one configuration, and ship it as plain code."""
