"""Fitting factors to weighted ratings. Solvers see weights, never propensities."""
