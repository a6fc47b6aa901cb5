"""How likely each pair was to be rated, and the weights that follow."""
