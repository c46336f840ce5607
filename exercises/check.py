"""Check your own work: python check.py [EXERCISE...] [FILE]

It marks bridgepolicy.py, and on top of it any other file or notebook, and draws check.png.
Work in order: here, unlike in grading, a later exercise calls your earlier ones.
"""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import marking
import numpy as np
from probes import EXERCISES

FOLDER = Path(__file__).parent


def draw(numbers: list[int], given: dict[str, Any], expected: dict[str, Any]) -> None:
    """Your numbers beside the expected ones, in the worst of each exercise's longest cases."""
    from matplotlib.figure import Figure  # only here: the marking process draws nothing

    columns = min(3, len(numbers))
    rows = math.ceil(len(numbers) / columns)
    figure = Figure((5 * columns, 3 * rows), layout="constrained")
    for place, key in enumerate(map(str, numbers), 1):
        yours = given[key] if isinstance(given[key], dict) else {}
        wrong = marking.errors(yours, expected[key]) or dict.fromkeys(expected[key], (0.0, ""))
        label = max(wrong, key=lambda label: (np.size(expected[key][label]), wrong[label][0]))
        axes = figure.add_subplot(rows, columns, place, xlabel="test input")
        axes.set_title(f"{key}. {label}".replace(", lam", "\nlam"), fontsize=10)
        wanted = np.ravel(expected[key][label])
        axes.plot(wanted, "o", color="#0072b2", mfc="none", ms=9, label="expected")
        axes.plot(np.ravel(yours.get(label, [])), "x", color="#d55e00", label="yours")
        axes.legend()
    figure.savefig(FOLDER / "check.png")


def main(words: Sequence[str]) -> None:
    files = [Path(word) for word in words if word.endswith((".py", ".ipynb"))]
    numbers = [number for number in EXERCISES if str(number) in words]
    if len(files) > 1 or len(files) + len(numbers) != len(set(words)):
        sys.exit(f"usage: python check.py [EXERCISE...] [FILE], from 1 to {len(EXERCISES)}")
    if not (FOLDER / "expected.json").exists():
        sys.exit("run this in a handout: python exercises/grade.py --handout DIR makes one")
    expected = json.loads((FOLDER / "expected.json").read_bytes())
    numbers = numbers or list(EXERCISES)
    given = marking.run([FOLDER / "bridgepolicy.py", *files], expected["blank"], "", seed=0)
    faults = marking.faults(given, expected)
    for number in numbers:
        exercise = EXERCISES[number]
        earlier = [n for n in exercise.uses if faults[n] and faults[number]]
        note = f" [mend exercise {earlier[0]} first: it may be the only cause]" if earlier else ""
        verdict = marking.printable(faults[number] or "right")
        print(f"{number}. {', '.join(exercise.functions)}: {verdict}{note}")
    draw(numbers, given, expected)
    right = sum(not faults[number] for number in numbers)
    print(f"{right} of {len(numbers)} right; check.png has the picture")
    sys.exit(right < len(numbers))


if __name__ == "__main__":
    main(sys.argv[1:])
