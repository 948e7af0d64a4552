"""From a float program with free sizes to one in standard Q/DQ form. `quantiser.py` lists the steps."""
