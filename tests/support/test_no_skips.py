"""CI's rule that nothing is skipped for lack of a tool or a peer."""

import os
import shutil
import sys

import pytest
from programs import BIN, HAS_CUDA, NOT_FOR_CI, ROOT, execute


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("def test(): pytest.skip('no peer')", False),
        ("@pytest.mark.skipif(True, reason='built without CUDA')\ndef test(): pass", False),
        ("pytest.importorskip('no_such_peer')", False),
        (f"def test(): pytest.skip('{NOT_FOR_CI} it takes hours')", True),
    ],
)
def test_a_skip_fails_unless_ci_is_not_meant_to_run_the_test(tmp_path, source, passes):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(f"import pytest\n{source}\ndef test_other(): pass\n")
    variables = os.environ | {"WINNOW_NO_SKIPS": "1", "PYTHONPATH": str(ROOT / "tests/support")}
    result = execute(sys.executable, "-m", "pytest", cwd=tmp_path, env=variables)
    assert (result.returncode == 0) == passes, result.stdout
    assert ("WINNOW_NO_SKIPS is set" in result.stdout) != passes


@pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")
def test_the_cpp_tests_fail_without_a_gpu():
    variables = os.environ | {"WINNOW_NO_SKIPS": "1", "CUDA_VISIBLE_DEVICES": ""}
    result = execute(BIN / "winnow_tests", "--gtest_filter=Dim.Overflow*", env=variables)
    assert result.returncode == 1 and "there is no GPU" in result.stdout
