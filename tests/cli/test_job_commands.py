"""What `pccore job` does before it needs Ray, and against a stand-in for the Jobs API. tests/cluster has a real one."""

import io
import json
import shlex
import socket
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest

from pccore.cli.running import READY


class JobsAPI(BaseHTTPRequestHandler):
    def do_GET(self):
        api = self.server
        job = {"type": "SUBMISSION", "submission_id": "train-1", "entrypoint": "", **api.job}
        answers = {
            "/api/version": {"ray_version": version("ray")},
            "/api/v0/nodes?limit=10000": {"data": {"result": {"result": api.nodes}}},
            "/api/jobs/train-1": job,
            "/api/jobs/train-1/logs": {"logs": api.log},
        }
        self.answer(answers.get(self.path))

    def do_PUT(self):
        self.server.package = zipfile.ZipFile(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
        self.answer({})

    def do_POST(self):
        self.server.submitted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer({"job_id": "train-1", "submission_id": "train-1"})

    def answer(self, content):
        self.send_response(403 if self.headers["Authorization"] != "Bearer right" else 404 if content is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), JobsAPI) as server:
        server.job, server.log = {"status": "RUNNING"}, f"Running entrypoint\n{READY}\n"
        server.nodes = [{"state": "ALIVE", "resources_total": {"CPU": 4}}]
        server.nodes += [{"state": "DEAD", "resources_total": {"CPU": 4, "GPU": 1}}]
        monkeypatch.setenv("RAY_API_SERVER_ADDRESS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("RAY_AUTH_TOKEN", "right")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_job_takes_its_code_and_options_and_nothing_else(pccore, api, tmp_path, monkeypatch):
    monkeypatch.setenv("PCCORE_PATIENCE", "7")
    Path("run.toml").write_text("states = 5\nepochs = 3\nlabels = false\nmodel = '--odd'")
    odd = "a b'; touch $(x) `y`.vcf"
    outcome = pccore(f"job submit --retries 2 --json -- genomes train {shlex.quote(odd)} --config run.toml --out=r")
    assert (outcome.status, json.loads(outcome.out)["state"]) == (0, "running")

    entrypoint = api.submitted["entrypoint"].removeprefix("exec python -P -m pccore ")
    words = subprocess.check_output(f"printf '%s\\n' {entrypoint}", shell=True, text=True).splitlines()
    assert words[:7] == ["job", "run", "--retries=2", f"--folder={tmp_path}", "--", "genomes", "train"]
    assert words[7:] == ["--model=--odd", "--no-labels", "--states=5", "--epochs=3", odd, "--out=r"]
    assert api.submitted["runtime_env"]["env_vars"] == {"PCCORE_PATIENCE": "7", "RAY_JOB_STOP_WAIT_TIME_S": "120"}
    tops = {name.partition("/")[0] for name in api.package.namelist()}
    assert tops == {"pccore", "pcgenomes", f"pccore-{version('pccore')}.dist-info"}

    api.package.extractall(tmp_path / "code")
    script = "import pccore, pcgenomes; from pccore.cli import main; main(['genomes', '-h']); print(pcgenomes.__file__)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "code", text=True)
    assert printed.endswith(f"{tmp_path}/code/pcgenomes/__init__.py\n")


@pytest.mark.parametrize(
    ("job", "status"),
    [
        ({"status": "SUCCEEDED", "driver_exit_code": 0}, 0),
        ({"status": "FAILED", "driver_exit_code": 2}, 2),
        ({"status": "FAILED", "driver_exit_code": -9}, 137),
        ({"status": "FAILED"}, 1),
        ({"status": "STOPPED"}, 143),
    ],
)
def test_the_exit_status_is_the_jobs(pccore, api, job, status):
    api.job, api.log = job, "first\nlast, with no end"
    outcome = pccore("job submit --no-ship --wait --json -- info hclt")
    assert (outcome.status, json.loads(outcome.out)["exit_status"]) == (status, status)
    assert outcome.err.endswith("first\nlast, with no end\n") and "working_dir" not in api.submitted["runtime_env"]
    assert pccore("job status train-1").status == pccore("job submit --no-ship -- info hclt").status == status


def test_a_command_without_workers_gets_a_gpu_for_its_driver(pccore, api):
    api.nodes[1]["state"] = "ALIVE"
    for line, gpus in ("sample hclt --count 1 --out s.csv", 1), ("score hclt test.csv", None), ("info hclt", None):
        assert pccore(f"job submit --no-ship -- {line}").status == 0
        assert api.submitted.get("entrypoint_num_gpus") == gpus


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("submit -- train train.csv --out r --stats 3", "No such option"),
        ("submit -- train train.csv", "--out"),
        ("submit -- trian", "No such command"),
        ("submit -- genomes", "needs a command"),
        ("submit -- job list", "cannot be a `pccore job`"),
        ("submit -- train train.csv --out r --address head:6379", "Drop the command's --address"),
        ("submit --retries 1 -- train train.csv --out r --force", "each retry would start again"),
        ("submit -- train train.csv --out r --device cuda", "no GPU"),
        ("submit -- train train.csv --out r --workers 5", "do not fit"),
        ("list --address ray://127.0.0.1:1", "Give that of Ray's dashboard"),
        ("status train-2", "has no job 'train-2'"),
        ("logs ../version", "has no job"),
        ("run -- info absent", "cannot read"),
        ("run --folder /absent -- info hclt", "has no folder /absent"),
    ],
)
def test_refusals(pccore, api, line, message):
    assert message in pccore.refusal(f"job {line}") and not hasattr(api, "submitted")


def test_a_wrong_token_and_a_dead_address_are_refused(pccore, api, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "No answer" in pccore.refusal(f"job status train-1 --address 127.0.0.1:{closed.getsockname()[1]}")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    assert "needs its token" in pccore.refusal("job status train-1")


@pytest.mark.parametrize(("statuses", "last"), [([1, 137, 0], 0), ([2], 2), ([1, 2, 0], 0), ([1, 1, 1], 1)])
def test_retries_end_at_success_bad_input_or_their_number(pccore, monkeypatch, statuses, last):
    left = list(statuses)
    monkeypatch.setattr("pccore.cli.running.PAUSE_SECONDS", 0)
    monkeypatch.setattr("pccore.cli.running._attempt", lambda _: left.pop(0))
    assert (pccore("job run --retries 2 -- info hclt").status, left) == (last, [])
