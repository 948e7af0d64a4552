"""What operators mean: their effects, types and values. No other layer knows."""
