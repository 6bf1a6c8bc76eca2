import importlib.util
import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from pccore.distributed import embedded
from pccore.distributed.session import Session
from pccore.distributed.workers import WorkerError, start_workers
from pccore.errors import InputError

LOOPBACK_ONLY = ["unshare", "--net", "--", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.parametrize(
    ("moment", "ending"),
    [
        ("starting", signal.SIGINT),
        ("starting", signal.SIGTERM),
        ("busy", signal.SIGKILL),
        pytest.param("busy", signal.SIGINT, marks=pytest.mark.full),
        pytest.param("busy", signal.SIGTERM, marks=pytest.mark.full),
        pytest.param("starting", signal.SIGKILL, marks=pytest.mark.full),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_nothing_outlives_the_driver(drive, tmp_path, moment, ending):
    driver = drive("waiting.py", moment)
    folder = Path(driver.stdout.readline().strip())
    assert (folder / "token").exists()
    if moment == "busy":
        assert eventually(lambda: len(list(tmp_path.glob("busy-*"))) == 2 or not running(driver))
    assert running(driver), driver.stderr.read()
    assert eventually(lambda: len(driver.children(recursive=True)) >= 4)
    descendants = driver.children(recursive=True)

    os.killpg(driver.pid, ending)

    _, errors = driver.communicate(timeout=120)
    assert driver.returncode == -ending or errors.endswith("KeyboardInterrupt\n")
    assert eventually(lambda: not any(map(running, descendants)))
    assert not folder.exists()


@pytest.mark.parametrize("starts", ["1", pytest.param("2", marks=pytest.mark.full)])
def test_a_script_uses_its_own_leaves_and_gets_its_process_back_unchanged(drive, starts):
    driver = drive("training.py", starts)
    printed, errors = driver.communicate(timeout=600)
    assert (driver.returncode, printed, errors) == (0, "done\n", "")


def test_closing_at_once_leaves_nothing():
    before = set(psutil.Process().children())
    with start_workers(2, device="cpu") as workers:
        folder = workers._session.embedded.folder
    assert set(psutil.Process().children()) == before
    assert not folder.exists()


def test_a_missing_gpu_is_reported_at_once(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(InputError, match="torch sees 0 GPUs"):
        start_workers(2, device="cuda")
    assert Session.current is None


def test_a_ray_that_fails_to_start_is_reported(tmp_path, monkeypatch):
    (tmp_path / "ray.py").write_text("raise RuntimeError('a broken installation')")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path), *sys.path])
        ray = embedded.EmbeddedRay(2, 1)
    try:
        with pytest.raises(WorkerError, match="a broken installation"):
            _ = ray.address
    finally:
        ray.stop()


def test_the_folder_is_short_enough_for_sockets(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / ("long" * 10)))
    folder = embedded.private_folder()
    shutil.rmtree(folder)
    assert len(str(folder)) <= embedded.LONGEST_FOLDER


def test_another_clusters_settings_are_not_inherited(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_REDIS_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    environment = embedded.private_environment(tmp_path)
    assert "RAY_REDIS_ADDRESS" not in environment
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"


def test_ray_still_skips_its_metadata_probe_when_the_bootstrap_file_exists():
    source = Path(importlib.util.find_spec("ray").origin).parent
    files = [file for file in source.rglob("*.py") if "_azure" not in file.parts]  # Azure's launcher is never run.
    users = {
        name: {file.name for file in files if name.encode() in file.read_bytes()}
        for name in ("get_cloud_from_metadata_requests(", "get_cluster_config_to_report(")
    }
    assert list(users.values()) == [{"usage_lib.py"}, {"usage_lib.py", "usage_stats_head.py"}]
    caller = re.sub(r"\s", "", (source / "dashboard/modules/usage_stats/usage_stats_head.py").read_text())
    assert 'get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))' in caller

    check = """
import os
from ray._common.usage import usage_lib
usage_lib.get_cloud_from_metadata_requests = lambda: "probed"
for name in ("~/ray_bootstrap_config.yaml", "~/absent.yaml"):
    print("probed" in str(usage_lib.get_cluster_config_to_report(os.path.expanduser(name)).cloud_provider))
"""
    folder = embedded.private_folder()
    try:
        printed = subprocess.check_output([sys.executable, "-c", check], env=embedded.private_environment(folder))
    finally:
        shutil.rmtree(folder)
    assert printed.split() == [b"False", b"True"]


@pytest.mark.full
def test_every_bind_and_connect_is_on_loopback(drive, tmp_path):
    if not (shutil.which("strace") and shutil.which("unshare")):
        pytest.skip("needs strace and unshare")
    trial = subprocess.run([*LOOPBACK_ONLY, "strace", "-o", os.devnull, "true"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"cannot trace in a fresh network namespace: {trial.stderr.strip()}")
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-s0", "-o", trace]

    driver = drive("training.py", "2", under=[*LOOPBACK_ONLY, *strace])

    _, errors = driver.communicate(timeout=600)
    assert driver.returncode == 0, errors
    calls = re.findall(r'(\w+)\(\d+, .*?port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert {"bind", "connect"} <= {call for call, _, _ in calls}
    assert [call for call in calls if not is_loopback(call[2]) or call[1] == "53"] == []
