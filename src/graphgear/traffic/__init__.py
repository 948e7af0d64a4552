"""Choosing gears from the requests that a model gets."""
