"""From the user's request to the shared program and the list of gears."""
