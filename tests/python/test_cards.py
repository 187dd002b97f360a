"""Machines with two cards or one that cannot serve, and forked children, all under gpusim."""

import os
import sys
from pathlib import Path

import pytest
from programs import BIN, HAS_CUDA, ROOT, execute

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="built without CUDA")


def simulate(machine, *case):
    paths = os.pathsep.join(map(str, [BIN.parent / "python", ROOT / "tests/support"]))
    command = [sys.executable, Path(__file__).with_name("card_cases.py"), *case]
    environment = os.environ | {"PYTHONPATH": paths}
    result = execute(BIN / "gpusim", *machine.split(), "--", *command, env=environment, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ("--devices 0", "no GPU was found"),
        ("--card old-driver", "driver, for CUDA 12.4"),
        ("--card old-card", "is sm_70"),
        ("--card no-image", "cannot load this build's kernels"),
        ("--card no-pools", "no memory pools"),
    ],
)
def test_auto_passes_over_a_card_that_cannot_serve_and_says_why(machine, reason):
    simulate(machine, "unusable", reason)


def test_a_broken_gpu_is_an_error():
    simulate("--card broken", "broken")


def test_a_session_on_the_second_card_leaves_the_first_alone():
    simulate("--devices 2", "second_card")


def test_a_forked_child_is_told_why_it_has_no_gpu():
    simulate("", "forked")
