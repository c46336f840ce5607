"""What experiments need and a reader of the paper does not.

commands     train_demos, train_pusht, train_adroit, export, timing, benchmark/
a run        job/ (flags and folder), training/, evaluation/, rollout, pictures
data         demos/ (files), cleaning/ (what they mean), cloud (depth), images/ (colour), sim/
other parts  baselines/
"""

from typing import Any

from numpy.typing import NDArray

VERSION = "0.3.0"
Array = NDArray[Any]
