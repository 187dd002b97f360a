"""With WINNOW_NO_SKIPS set, as in CI, a test that is skipped for lack of something fails."""

import os

import pytest

from programs import NOT_FOR_CI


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
