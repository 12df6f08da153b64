"""Simulation and replay, through the policies that the service runs."""
