"""Using trained factors: predictions, top-N lists and fold-in."""
