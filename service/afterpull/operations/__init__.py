"""One file for each thing that a user does, and the worker that carries them out."""
