"""Blocks, sweeps, exchanges and file systems: all that depends on how Spark is deployed."""
