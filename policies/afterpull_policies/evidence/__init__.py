"""What is known about the arms: the rules, the outcome of a pull, and sums of outcomes."""
