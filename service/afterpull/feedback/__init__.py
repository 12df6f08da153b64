"""From rewards, orders and voids to the records of their pulls."""
