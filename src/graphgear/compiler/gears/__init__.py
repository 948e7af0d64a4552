"""From the shared program to static gears, and the sizes that each serves.

`policies.py` makes them exact, masked or plainly padded, and `finish.py` makes them ready to be written.
"""
