"""Jobs on a real cluster of three hosts, watched by a real Prometheus and a real browser."""

import json
import re
import secrets
import shutil
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import pytest
from hosts import Network, eventually, require_programs

import pccore as pc
from pccore.cli import main

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[2]
DASHBOARD, PROMETHEUS = "http://127.0.0.1:8265", "http://127.0.0.1:9090"
TRAIN, AWKWARD = ["train", "train.csv", "--config", "options.toml"], "it's a; $table.csv"


class Cluster:
    def __init__(self, hosts, scratch):
        self.hosts, self.head, self.folder, self.scratch = hosts, hosts[0], hosts[0].folder, scratch
        (token := self.folder / "token").write_text(secrets.token_hex(32))
        for host in hosts:
            host.environment["RAY_AUTH_TOKEN_PATH"] = str(token)
            host.run("sh", "-ec", "mount -t tmpfs none $0; mount --bind . /srv", scratch)
        start = "ray", "start", f"--temp-dir={scratch}/r", "--object-store-memory=200000000", "--num-gpus=0"
        for host in hosts:
            own = ["--num-cpus=0", "--head"] if host is self.head else ["--num-cpus=1", "--address=head:6379"]
            assert host.start(*start, *own, f"--node-ip-address={host.address}", log="ray.log").wait(120) == 0
            eventually(lambda: self.get(f"{DASHBOARD}/api/gcs_healthz")[0] == 200)

    def job(self, *words, **variables):
        return self.head.run("python", "-m", "pccore", "job", *words, check=False, **variables)

    def json(self, verb, *words, status=0):
        outcome = self.job(verb, "--json", *words)
        assert outcome.returncode == status, outcome.stderr
        return json.loads(outcome.stdout)

    def get(self, url):
        """The HTTP status, or None, and the body of a request that has no token."""
        printed = self.head.run("curl", "--silent", "--write-out", "%{http_code}", url, check=False).stdout
        return int(printed[-3:]) or None, printed[:-3]

    def query(self, expression):
        status, body = self.get(f"{PROMETHEUS}/api/v1/query?{urlencode({'query': expression})}")
        assert status in (None, 200, 503), body
        return json.loads(body)["data"]["result"] if status == 200 else []

    def firing(self):
        return [(each["metric"]["alertname"], each["metric"]["run"]) for each in self.query("ALERTS")]

    def watch(self):
        """By the shipped files, with shorter times."""
        for name, usual, short in ("prometheus.yml", "10s", "3s"), ("alerts.yml", "> 120", "> 25"):
            text = (ROOT / "cluster/prometheus" / name).read_text()
            assert usual in text
            (self.folder / name).write_text(text.replace(usual, short))
        flags = "--config.file=prometheus.yml", "--storage.tsdb.path=series", "--web.listen-address=127.0.0.1:9090"
        self.head.start("prometheus", *flags, log="prometheus.log")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_programs("curl", "prometheus", "chromium", "chromedriver")
    folder = tmp_path_factory.mktemp("shared")
    for name in TRAIN[1], AWKWARD:
        shutil.copy(ROOT / "datasets/train.csv", folder / name)
    (folder / "options.toml").write_text("states = 4\nepochs = 60\nbatch-size = 20\n")
    # Each host has a folder of its own at this path, which is short enough for Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, Network(folder, "head", "one", "two") as hosts:
        yield Cluster(hosts, scratch)
        hosts[0].run("cp", "-r", f"{scratch}/r/session_latest/logs/", "logs")  # To explain a failure.


def test_a_request_without_the_token_is_refused(cluster):
    assert cluster.get(f"{DASHBOARD}/api/jobs/")[0] == 401
    (wrong := cluster.folder / "wrong").write_text("0" * 64)
    for variables in {"RAY_AUTH_TOKEN_PATH": str(wrong)}, {"RAY_AUTH_MODE": "disabled", "RAY_AUTH_TOKEN_PATH": ""}:
        outcome = cluster.job("submit", "--", *TRAIN, "--out", "never", **variables)
        assert outcome.returncode == 2 and "needs its token" in outcome.stderr
    assert cluster.json("list")["jobs"] == []


def test_what_the_cluster_lacks_is_said_at_once(cluster):
    outcome = cluster.job("submit", "--", *TRAIN, "--out", "never", "--device", "cuda")
    assert outcome.returncode == 2 and "Ray has no GPU" in outcome.stderr
    cluster.head.run("cp", TRAIN[1], f"{cluster.scratch}/only-here.csv")
    outcome = cluster.job("submit", "--", "train", f"{cluster.scratch}/only-here.csv", "--out", "never")
    assert outcome.returncode == 2 and re.search(r"node 10.213.0.[23] does not share \S+only-here", outcome.stderr)
    [job] = cluster.json("list")["jobs"]
    assert cluster.json("status", job["job"], status=2)["state"] == "failed"


def test_both_transports_agree_with_one_process(cluster):
    outcome = cluster.job("submit", "--wait", "--no-ship", "--", "cluster", "check", "--json")
    assert outcome.returncode == 0, outcome.stderr
    checks = json.loads(re.search(r'^\{"passed": true.*', outcome.stderr, re.MULTILINE)[0])["checks"]
    assert {(each["transport"], each["workers"]) for each in checks} == {("driver", 2), ("collective", 2)}


def test_a_job_outlives_a_node_and_its_frozen_driver_fires_an_alert(cluster, monkeypatch):
    monkeypatch.chdir(cluster.folder)
    cluster.watch()
    job = cluster.json("submit", "--folder=/srv", "--", *TRAIN, "--out", "run")["job"]

    def latest():
        return pc.read_status("run")["latest"] if Path("run/status.json").exists() else {}

    eventually(lambda: latest().get("epoch"))
    assert len(latest()["workers"]) == 2
    cluster.hosts[2].kill()
    [target] = eventually(lambda: latest()["recoveries"] and cluster.query("ray_pccore_work_done"))
    assert cluster.firing() == []

    [driver] = [each for each in cluster.head.processes() if "--address=auto" in (each.info["cmdline"] or ())]
    driver.suspend()
    assert cluster.get(f"http://{target['metric']['instance']}/metrics")[0] == 401
    assert main([*TRAIN, "--out", "alone", "--workers", "1"]) == 0  # While the alert becomes due.
    page = cluster.head.run("python", Path(__file__).with_name("browse.py"), DASHBOARD, "token", job, "job.png").stdout
    assert eventually(cluster.firing) == [("PccoreVanished", "run")]
    driver.resume()

    assert cluster.job("logs", job, "--follow").returncode == 0
    assert all(re.search(shown, page) for shown in ("RUNNING", r"pccore-\S*worker-0", "evaluate", r"Training \(epoch"))
    scores = [float(pc.log_prob(pc.load(run), ROOT / "datasets/test.csv").mean()) for run in ("run", "alone")]
    assert scores[0] == pytest.approx(scores[1], rel=1e-5)
    eventually(lambda: cluster.query("ray_pccore_ended_total{run='run'}") and not cluster.firing())
    assert cluster.query("max_over_time(ray_pccore_recoveries[10m]) > 0")
    for panel in json.loads((ROOT / "cluster/grafana/dashboard.json").read_text())["panels"]:
        for expression in (target["expr"].replace("$run", "run") for target in panel["targets"]):
            found = cluster.query(f"count_over_time(({expression})[10m:1s])")
            assert found or re.search("gpus|valid", expression), expression


def test_a_killed_driver_is_retried_and_a_stopped_job_says_so(cluster):
    line = ["train", AWKWARD, "--states=4", "--epochs=100000", "--out=endless"]
    job, status = cluster.json("submit", "--retries=1", "--no-ship", "--", *line)["job"], cluster.folder / "endless"
    first = eventually(lambda: (status / "status.json").exists() and pc.read_status(status)["pid"])
    cluster.head.run("sh", "-c", f"kill -9 {first}")
    eventually(lambda: (now := pc.read_status(status))["pid"] != first and now["latest"].get("epoch"))

    assert cluster.json("stop", job)["state"] == "stopped"

    assert cluster.job("status", job).returncode == 143
    assert "status 137. Retry 1 of 1" in cluster.json("logs", job)["logs"]
    assert pc.read_status(status)["state"] == "stopped" and pc.RunFolder(status).read_history()
