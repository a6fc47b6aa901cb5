"""Tuning methods and comparing them fairly."""
