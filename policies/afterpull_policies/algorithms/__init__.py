"""One file for each policy: beliefs or bounds in, probabilities out."""
