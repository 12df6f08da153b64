"""How visitors differ: from examples with contexts to a model of what each arm is worth to each visitor."""
