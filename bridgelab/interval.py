"""How sure a success rate is."""

import math

Z = 1.959964  # a 95% interval


def wilson(successes: int, episodes: int) -> tuple[float, float]:
    """Wilson's interval for a rate, which stays sensible at 0 and at 100%."""
    half = Z * math.sqrt(successes * (1 - successes / episodes) + Z**2 / 4)
    low, high = ((successes + Z**2 / 2 + side * half) / (episodes + Z**2) for side in (-1, 1))
    return max(low, 0), min(high, 1)
