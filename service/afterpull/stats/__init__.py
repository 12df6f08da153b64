"""What an experiment's evidence says, in the user's units and in plain words."""
