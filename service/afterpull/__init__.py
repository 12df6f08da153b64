"""A decision service for bandits whose real reward comes late.

The public Python interface is `afterpull.client` and `afterpull.offline`. Nothing is imported here, so
that the client loads no server code.
"""
