"""What operators mean: their effects, types and values. No other layer knows.

Each operator has one record, an `Operator`, in the module of its family under `families`. `table` gathers them.
"""
