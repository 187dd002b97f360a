"""With WINNOW_NO_SKIPS set, as in CI, a test that is skipped for lack of something fails."""

import os

import pytest
from programs import BIN, NOT_FOR_CI

# The kernels that tests compile stay in the build tree, and out of the user's cache.
os.environ.setdefault("WINNOW_KERNEL_CACHE", str(BIN.resolve().parent / "kernel-cache"))


def fail_if_skipped(report):
    if report.skipped and os.environ.get("WINNOW_NO_SKIPS") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if NOT_FOR_CI not in reason:
            report.outcome, report.longrepr = "failed", f"{reason}, but WINNOW_NO_SKIPS is set"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))
