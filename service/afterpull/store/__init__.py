"""Where experiments are kept: SQLite or Redis."""
