"""Evidence in, beliefs out: delay, drift and the link between the two rewards."""
