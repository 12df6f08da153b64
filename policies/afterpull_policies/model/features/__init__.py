"""How candidates differ: from examples to a model of what any arm is worth to a visitor, by its features."""
