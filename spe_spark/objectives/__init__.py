"""Training objectives beyond weighted least squares on the rated pairs."""
