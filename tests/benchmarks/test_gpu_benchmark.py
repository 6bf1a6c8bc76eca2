import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pccore as pc

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))

from benchmarks.gpu import job, report  # noqa: E402
from benchmarks.gpu.cases import CASES  # noqa: E402
from benchmarks.gpu.schedule import Job, Schedule  # noqa: E402

JOB = """
import sys, time, pathlib
from benchmarks.gpu.schedule import Client
client = Client(pathlib.Path(sys.argv[1]))
client.wait_for_memory(6)
began = time.monotonic()
with client.alone():
    {}
client.note(held=[began, time.monotonic()])
"""


def schedule(folder, bodies, memory=100, **limits):
    paths, errors = [folder / f"{number}.json" for number in range(len(bodies))], {}
    jobs = [Job([sys.executable, "-c", JOB.format(body), path], path) for body, path in zip(bodies, paths, strict=True)]
    Schedule(4, memory, **{"deadline": 60} | limits).run(jobs, errors.__setitem__)
    assert all(job.process.poll() is not None for job in jobs)
    return [job.record | {"error": errors[job]} for job in jobs]


def apart(spans):
    times = [time for span in sorted(spans) for time in span]
    return times == sorted(times)


def test_jobs_are_timed_alone(tmp_path):
    body = "start = time.monotonic(); time.sleep(0.1); client.note(turn=[start, time.monotonic()])"
    assert apart(record["turn"] for record in schedule(tmp_path, [body] * 3))


def test_jobs_wait_for_memory(tmp_path):
    assert apart(record["held"] for record in schedule(tmp_path, ["time.sleep(0.1)"] * 2, memory=10))


def test_failures_are_recorded_and_the_rest_go_on(tmp_path):
    flag = tmp_path / "tried"
    once = f"p = pathlib.Path({str(flag)!r}); p.exists() or (p.touch(), sys.exit('CUDA out of memory'))"
    records = schedule(tmp_path, ["raise ValueError('bad')", "time.sleep(99)", once, "pass"], timing=1.5)
    assert [record["error"] for record in records] == ["ValueError: bad", "it took too long timing", None, None]


def test_the_run_ends_at_its_deadline(tmp_path):
    (record,) = schedule(tmp_path, ["time.sleep(99)"], deadline=0.3)
    assert "0.3 s were over" in record["error"]


@pytest.mark.parametrize("name", CASES)
def test_each_case_is_a_distribution_that_its_rows_fit(name):
    work = CASES[name].quick()
    circuit = work.circuit("cpu")
    assert circuit.parameters.equal(CASES[name].quick().circuit("cpu").parameters)
    with pc.backend("torch"):
        assert pc.log_prob(circuit, work.rows).isfinite().all()
        for block in circuit.blocks:
            if block.kind != "product":
                assert np.allclose(block.weights.sum(1) if block.kind == "sum" else block.packed.sum(0), 1)


def test_pruned_cases_lose_their_share():
    dense, pruned = (CASES[name].quick().structure.edges for name in ("hclt-256", "pruned-80"))
    assert pruned / dense == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("limit", "rows"), [(100, 1000), (3.5, 300), (0.5, 100)])
def test_long_passes_are_scaled(limit, rows):
    def passes(count, after):
        while not after(count / 100):
            pass

    assert job.timed(passes, 1000, 100, limit) == {"seconds": pytest.approx(10), "rows_timed": rows}


def test_the_report_gives_ratios_shares_and_disagreement():
    def side(seconds, after):
        epoch = {"seconds": seconds, "rows_timed": 100}
        return {"rows": 100, "before": [-9.0], "after": [after], "epoch": epoch, "error": None}

    cost = {"edges": 1, "batch": 10, "rows": 100, "launches": 1, "bytes": 5e10, "flops": 1e12, "error": None}
    sides = {"cuda": side(1, -8.01), "torch": side(9, -8.0), "pyjuice": side(3, -8.001), "counts": cost}
    rates = {"name": "A card", "bytes": 1e12, "bfloat16": 2e14, "tf32": 1e14, "float32": 1e13}
    counts, agreement, speed = (table.rows[0] for table in report.tables({"hclt-64": sides}, rates))
    assert (counts["Bandwidth"].value, counts["Arithmetic"].value) == pytest.approx((0.5, 0.05))
    assert (agreement["cuda"].holds, agreement["pyjuice"].holds) == ({"must": False}, {"must": True})
    assert (speed["torch / cuda"].value, speed["pyjuice / cuda"].value) == (9, 3)


@pytest.mark.full
def test_a_quick_run_without_a_gpu(tmp_path):
    options = "--quick --profile --cases pruned-80,genome-blocks --sides torch,cpu --json"
    command = [sys.executable, "-m", "benchmarks.gpu", *options.split(), tmp_path / "out.json"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    for sides in json.loads((tmp_path / "out.json").read_text())["results"].values():
        assert sides["counts"]["launches"] > 0 and sides["torch"]["epoch"]["seconds"] > 0
        assert sides["cpu"]["after"] == pytest.approx(sides["torch"]["after"], rel=1e-5)
        assert sum(sides["cpu"]["after"]) > sum(sides["cpu"]["before"])
    assert "aten::" in (tmp_path / "out-jobs" / "pruned-80-torch.profile.txt").read_text()
