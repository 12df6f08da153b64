"""From probabilities to pulls: the floor, new arms and sweeps."""
