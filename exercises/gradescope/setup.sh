#!/usr/bin/env bash
# Gradescope runs this once, to build its image. That has Python 3.10, and the core needs 3.14.
# So the system's Python fetches a newer one from conda-forge, with a CPU build of torch.
set -euo pipefail
cd "${AUTOGRADER:-/autograder}"

if ! python3 -c "import ensurepip" 2>/dev/null; then
  apt-get update -q
  apt-get install -qy python3-venv
fi
python3 -m venv installer
installer/bin/pip install -q "py-rattler==0.30.2"
installer/bin/python - <<'END'
import asyncio
from pathlib import Path

from rattler import VirtualPackage, install, solve

PACKAGES = ["python 3.14.*", "pip", "pytorch * cpu_generic*", "numpy >=2", "scipy"]


async def main():
    records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, Path("python").resolve(), show_progress=False)


asyncio.run(main())
END
python/bin/python -m pip install -q "tyro>=1.0.17,<2" filelock
