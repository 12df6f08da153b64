"""Statistical studies of the policies. Each module prints a table of the docs."""
