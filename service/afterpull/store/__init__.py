"""Where experiments are kept, and in what form: the stores, the keys and the stored models."""
