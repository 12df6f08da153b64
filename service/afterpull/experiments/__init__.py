"""Defining experiments, and backing them up."""
