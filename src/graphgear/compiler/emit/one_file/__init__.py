"""The one-file output, in which nodes do what a driver does for a bundle."""
