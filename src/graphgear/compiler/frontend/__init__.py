"""From the user's model and options to the list of gears and the program that they share.

`source.py` and `shared_program.py` are the two stages. The other modules each serve one option or one concept.
"""
