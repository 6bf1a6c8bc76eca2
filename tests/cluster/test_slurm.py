"""The Slurm script, with real Ray on two hosts, and stand-ins for Slurm."""

import json
import re
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from hosts import Network, eventually

import pccore as pc
from pccore.cli import main

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "cluster/slurm.sbatch"
TRAIN = ["train", "a table.csv", "--states=4", "--optimizer=full"]

STAND_INS = {
    # Leaves the step, with its environment, for the node's slurmd.
    "srun": """
        while [[ $1 == --* ]]; do
            [[ $1 == --nodelist=* ]] && node=${1#*=}
            shift
        done
        { export -p; printf '%q ' "$@"; } > "$node.new" && mv "$node.new" "$node.step"
        until [ -e "$node.status" ]; do sleep 0.2; done
        exit "$(cat "$node.status")"
    """,
    "slurmd": """
        until [ -e "$HOSTNAME.step" ]; do sleep 0.2; done
        mv "$HOSTNAME.step" "$HOSTNAME.begun" && bash "$HOSTNAME.begun"
        echo $? > "$HOSTNAME.status"
    """,
    "scontrol": """
        case "$*" in
            "show hostnames n[1-2]") printf 'n1\\nn2\\n' ;;
            "requeue 7") touch requeued ;;
            *) exit 1 ;;
        esac
    """,
}


@contextmanager
def allocation(folder, *words, **stand_ins):
    """Yields the head and the batch script's process. As under Slurm, nothing outlives the job."""
    (programs := folder / "bin").mkdir(exist_ok=True)
    for name, text in (STAND_INS | stand_ins).items():
        (programs / name).write_text(f"#!/usr/bin/env bash\n{text}")
        (programs / name).chmod(0o755)
    (log := folder / "slurm.out").touch()
    try:
        with Network(folder, "n1", "n2") as hosts:
            variables = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n[1-2]", "SLURM_CPUS_PER_TASK": "1"}
            variables["PATH"] = f"{programs}:{hosts[0].environment['PATH']}"
            for host in hosts:
                host.start("slurmd", log=log.name, **variables)
            yield hosts[0], hosts[0].start("bash", SCRIPT, *words, log=log.name, **variables)
    finally:
        for scratch in re.findall(r"are in (/tmp/pccore-\w+)", log.read_text()):
            shutil.rmtree(scratch, ignore_errors=True)


def test_a_job_that_runs_out_of_time_requeues_itself_and_goes_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "datasets/train.csv", TRAIN[1])
    with allocation(tmp_path, *TRAIN, "--out=run", "--epochs=1000000") as (head, job):
        eventually(lambda: "Training" in Path("slurm.out").read_text() or job.poll() is not None)
        eventually(lambda: pc.read_status("run")["latest"].get("epoch"))
        asked = head.run("curl", "--silent", "--write-out", "%{http_code}", "http://127.0.0.1:8265/api/jobs/")
        job.children()[0].send_signal(signal.SIGUSR1)
        assert job.wait(120) == 143 and Path("requeued").exists() and asked.stdout.endswith("401")
        assert len(pc.read_status("run")["latest"]["workers"]) == 2
    Path("requeued").unlink()

    line = [*TRAIN, f"--epochs={len(pc.RunFolder('run').read_history()) + 20}"]  # So that it ends soon.
    with allocation(tmp_path, *line, "--out=run", "--json") as (head, job):
        assert job.wait(240) == 0 and not Path("requeued").exists()

    assert json.loads(Path("slurm.out").read_text().splitlines()[-1])["resumed_from_step"] > 0
    assert main([*line, "--out=alone", "--workers=1"]) == 0
    scores = [float(pc.log_prob(pc.load(run), ROOT / "datasets/test.csv").mean()) for run in ("run", "alone")]
    assert scores[0] == pytest.approx(scores[1], rel=1e-5)
    assert not list(Path("home").glob(".pccore-*"))


def test_a_ray_that_does_not_start_fails_the_job(tmp_path):
    with allocation(tmp_path, *TRAIN, ray="exit 1") as (_, job):
        assert job.wait(60) == 1
    assert "Ray did not start on n1" in (tmp_path / "slurm.out").read_text()
