"""A suite as pytest tests."""

import subprocess
import sys

TESTS = """
import opdiff.testing

def gemm(a, b):
    if a.shape[0] == 3:
        raise opdiff.Unsupported("three rows")
    return a @ b * (2 if a.shape[0] == 4 else 1)

test_gemm = opdiff.testing.suite("gemm", gemm, path="fp32", m=[3, 4, 5], n=6, k=7)
test_nothing = opdiff.testing.suite("gemm", gemm, path="fp32", m=3, n=6, k=7)

class TestInAClass:
    test_gemm = opdiff.testing.suite("gemm", gemm, path="fp32", m=5, n=6, k=7)
"""


def test_cases_pass_fail_and_skip_and_skips_alone_fail(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-v"], cwd=tmp_path, capture_output=True, text=True
    )
    for line in (
        "test_gemm[fp32_m3_n6_k7_normal] SKIPPED",
        "test_gemm[fp32_m4_n6_k7_normal] FAILED",
        "test_gemm[fp32_m5_n6_k7_normal] PASSED",
        "test_nothing[fp32_coverage] FAILED",
        "TestInAClass::test_gemm[fp32_coverage] PASSED",
        "scale: ",
    ):
        assert line in run.stdout
