"""Many runs at once, and their tables: python -m bridgelab.benchmark"""

from bridgelab.benchmark.sweep import main

__all__ = ["main"]
