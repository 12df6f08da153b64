"""One process of the service: it takes each request to its experiment and its shard."""
