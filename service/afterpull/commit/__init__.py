"""How a worker reads and writes one experiment exactly: its cache, transactions, queue and upkeep."""
