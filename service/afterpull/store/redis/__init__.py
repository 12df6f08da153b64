"""The production store: one Redis, Sentinel or Cluster. docs/failover.md describes what it guarantees."""
