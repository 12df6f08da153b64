"""How visitors differ: from examples with contexts to a model of each arm's appeal to each visitor."""
