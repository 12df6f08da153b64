"""Fitting models in the background."""
