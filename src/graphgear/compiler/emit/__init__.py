"""From the gears to files: a bundle, or one file."""
