"""The stated limits and defaults, which docs/limits.md explains."""

MAX_GEARS = 1024
MAX_NODES = 1_000_000
"""In one gear, after inlining and unrolling."""
MAX_TOTAL_NODES = 10_000_000
"""In all gears together."""
MAX_MASKED_SIZE = 1 << 26
"""Masks list each size up to a bound, and each position on its axis."""
MAX_CALL_DEPTH = 500
MAX_COUNTED_TRIPS = 1 << 24
MAX_INTERPRETED_DEPTH = 200_000
MAX_FOLDED_BYTES = 1 << 30
LARGEST_SPLIT = 1 << 16
"""A batch is analysed up to this size, so that what is learnt of it holds for a request that is served in parts."""
MAX_PIECES = 1 << 16
"""Of one prompt."""
TILED_SIZE_LIMITS = (MAX_MASKED_SIZE, 1 << 22, 1 << 18, 1 << 14)
"""Tiles serve an axis up to the first of these at which the model's arithmetic on its sizes is known to be exact."""
MAX_TILES = 100_000
"""In one pass over a request."""
LARGEST_ASSUMED_SIZE = 1 << 20
"""The bound of a free dimension in an analysis that does not go by the gears."""
MAX_DEEP_FORMULA_LENGTH = 400
"""A deep network has long formulas for its last sizes. Inner sizes and the proof of an override need them."""
MAX_TRAFFIC_DIMENSIONS = 8
MAX_PLANNING_CELLS = 32_000_000
"""Distinct request sizes times gears."""

WEIGHT_REWRITE_BYTES = 96 << 20
"""A pass that makes new weights holds them in memory, so it stops at this many bytes."""

DEFAULT_FOLD_LIMIT = 16 << 10
DEFAULT_UNROLL_LIMIT = 256

DEFAULT_MAX_REPAIRS = 20
"""After so many, `build` gives up."""
