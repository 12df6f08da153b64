"""The policies, and the way from their probabilities to pulls."""
