"""From a model and its gears to a bundle or one file."""
