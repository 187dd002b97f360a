"""The program that checks a card: its rehearsal on gpusim, its time limits and its report."""

import dataclasses
import os
import sys
import time

import pytest
from programs import BIN, HAS_CUDA, ROOT, execute

sys.path.insert(0, str(ROOT / "benchmarks"))
from card import stages
from card.jobs import Job, Outcome, Verdict, run_jobs
from card.summary import Finished, summary
from driver.compare import PeerResult, Row

CHECK = [sys.executable, ROOT / "benchmarks/check_card.py"]


def shell(script, **options):
    return Job("job", ["sh", "-c", script], **options)


@pytest.mark.skipif(not HAS_CUDA, reason="the build has no CUDA")
def test_the_rehearsal_passes_and_claims_no_time(tmp_path):
    result = execute(BIN / "gpusim", "--", *CHECK, tmp_path, "--minutes=30")
    report = (tmp_path / "report.md").read_text()
    assert result.returncode == 0, result.stdout + result.stderr + report
    assert report.startswith("# winnow on gpusim, whose times mean nothing")
    for stage in ("tests", "soak", "workloads", "models", "host", "sweeps"):
        assert f"| {stage} | passed |" in report
    assert "| sanitizers | not available |" in report
    for part in ("| cumsum_positions_int64 |", "| decoder | winnow cuda |", "from Python"):
        assert part in report


def test_without_a_gpu_it_says_so(tmp_path):
    result = execute(*CHECK, tmp_path, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (result.returncode, list(tmp_path.iterdir())) == (3, [])


def test_a_stage_ends_on_time_with_its_children_and_keeps_what_they_printed(tmp_path):
    jobs = [
        shell(f"echo so far; (sleep 3; touch {tmp_path}/late) & sleep 60"),
        shell("sleep 60", must_finish=True),
        shell("echo '========= Invalid __global__ read'; sleep 60", is_tool=True),
        shell("never started"),
    ]
    began = time.monotonic()
    outcomes = run_jobs(jobs, at_once=3, seconds=1)
    assert time.monotonic() - began < 20
    short, failed = Verdict.CUT_SHORT, Verdict.FAILED
    assert [each.verdict for each in outcomes] == [short, failed, failed, short]
    assert outcomes[0].log.startswith("so far")
    time.sleep(2.5)
    assert not (tmp_path / "late").exists()


def test_a_missing_or_refused_tool_is_no_failure_but_a_missing_program_is():
    jobs = [
        Job("tool", ["no-such-program"], is_tool=True),
        shell("echo '========= Error: Device not supported'; exit 1", is_tool=True),
        Job("program", ["no-such-program"]),
        shell("exit 1"),
        shell("exit 0"),
    ]
    verdicts = [each.verdict for each in run_jobs(jobs, 2, 60)]
    assert verdicts == [*[Verdict.UNAVAILABLE] * 2, *[Verdict.FAILED] * 2, Verdict.PASSED]


def test_a_card_gets_every_workload_once_within_eight_minutes():
    planned = {stage.name: stage for stage in stages.stages(16, simulated=False)}
    assert sum(stage.seconds for stage in planned.values()) <= 8 * 60
    assert all(stage.jobs for stage in planned.values() if stage.name != "kernels")
    dealt = [name for job in planned["workloads"].jobs for name in job.command[3:]]
    assert sorted(dealt) == sorted(listing.name for listing in stages.table.workloads())


def test_the_report_keeps_the_three_times_apart():
    peers = {"jax": PeerResult(9e-6, 1, weaker=False, by_host=True, latency=9e-6)}
    row = Row("topk_a", "TopK", {}, 0, seconds=5e-6, floor=2e-6, peers=peers, latency=8e-6)
    records = [
        {"kind": "workload", "row": dataclasses.asdict(row)},
        {"kind": "kernels", "name": "topk_a", "seconds": {"winnow": {"a": 1e-6, "b": 2e-6}}},
    ]
    time_metric = next(iter(stages.METRICS))
    log = f'==PROF== Connected\n"ID","Kernel Name","{time_metric}"\n"","","ns"\n'
    log += '"0","void winnow::<unnamed>::top<float>(int, int)","2,500"\n'
    profile = Finished("profile", 1, [Outcome("topk_a", Verdict.PASSED, log)])
    report = summary("a card", False, [profile], records)
    assert "| topk_a | 2.0 | winnow | 3.0 | 5.0 | 8.0 |" in report
    assert "| jax |  |  | 9.0 |" in report
    assert "| topk_a | `top<float>` | 2,500 |" in report
