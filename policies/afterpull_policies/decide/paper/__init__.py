"""Sawwan and Wu's policies."""
