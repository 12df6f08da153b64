"""What the evidence says to people: intervals, the verdict and warnings."""
