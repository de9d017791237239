"""A stream that does not wait for the method (Alfarra et al., 2024, arXiv:2304.04795)."""

import math


def batches_missed(cost: float, speed: float) -> int:
    """Those that arrive during a step which costs `cost` plain passes, if `speed` of them arrive per plain pass."""
    return max(0, math.ceil(cost * speed - 1e-9) - 1)
