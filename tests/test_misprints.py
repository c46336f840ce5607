"""Break a formula on purpose, and see the core's tests notice."""

import re
import shutil
import subprocess
import sys

import pytest
from conftest import MISPRINTS, ROOT, core_with


@pytest.mark.parametrize(
    ("name", "test"),
    [("variance", "moment_odes"), ("reverse_drift", "reverse_sde"), ("step", "conditioning")],
)
def test_a_misprint_fails_its_test(name, test, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    (tmp_path / "bridgepolicy.py").write_text(core_with(MISPRINTS[name]))
    shutil.copy(ROOT / "test_bridgepolicy.py", tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-xq", "-k", test], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 1 and re.search(rb"\nE +assert", done.stdout)
