"""Measuring a model on held-out ratings."""
