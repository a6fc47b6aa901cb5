"""Reading, checking, splitting and simulating ratings."""
