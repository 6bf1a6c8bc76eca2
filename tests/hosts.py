"""Hosts on one machine, each with its own network, processes, name and /dev/shm. No route leads out of them."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

NAMESPACES = ["--net", "--uts", "--mount", "--pid"]


def require_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")


def eventually(find, seconds=300):
    """What `find` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.5)
    return found


class Host:
    """Every process on it ends with its first one, which ends with this process."""

    def __init__(self, name, address, folder):
        self.name, self.address, self.folder = name, address, folder
        setup = f"hostname {name} && ip link set lo up && mount -t tmpfs none /dev/shm && mount --bind $0 /etc/hosts"
        first = ["sh", "-c", f"{setup} && echo up && cat && exit", folder / "hosts"]
        command = ["unshare", *NAMESPACES, "--fork", "--mount-proc", "--kill-child", *first]
        self._keeper = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._keeper.stdout.readline() == b"up\n"
        self.pid = self._keeper.children()[0].pid
        # Ray would ask the cloud's metadata addresses without this file, and report even with its statistics off.
        (home := folder / "home").mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TRITON_"))}
        self.environment = kept | {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "OMP_NUM_THREADS": "1",
        }

    def enter(self):
        return ["nsenter", f"--target={self.pid}", *NAMESPACES, "env", f"--chdir={self.folder}"]

    def start(self, *command, log=None, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if log:
            pipes = {"stdout": (self.folder / log).open("a"), "stderr": subprocess.STDOUT}
        words = [*self.enter(), *map(str, command)]
        environment = self.environment | variables
        return psutil.Popen(
            words, env=environment, text=True, stdin=subprocess.DEVNULL, start_new_session=True, **pipes
        )

    def run(self, *command, check=True, **variables):
        process = self.start(*command, **variables)
        out, err = process.communicate(timeout=300)
        assert not (check and process.returncode), out + err
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def processes(self):
        def here(process):
            try:
                return os.readlink(f"/proc/{process.pid}/ns/pid") == os.readlink(f"/proc/{self.pid}/ns/pid")
            except OSError:
                return False

        return list(filter(here, psutil.process_iter(["cmdline"])))

    def kill(self):
        """The first process ends with its input, and the kernel then sends SIGKILL to the others."""
        if self._keeper.poll() is None:
            self._keeper.communicate()


class Network(list):
    """Hosts on one bridge, which all see `folder`."""

    def __init__(self, folder, *names):
        require_programs("unshare", "nsenter", "ip")
        trial = ["unshare", *NAMESPACES, "--fork", "--mount-proc", "ip", "link", "add", "lan", "type", "bridge"]
        if refusal := subprocess.run(trial, capture_output=True, text=True).stderr:
            pytest.skip(f"cannot make namespaces: {refusal.strip()}")
        addresses = {name: f"10.213.0.{number}" for number, name in enumerate(names, 1)}
        lines = (f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **addresses}.items())
        (folder / "hosts").write_text("".join(lines))
        super().__init__(Host(name, address, folder) for name, address in addresses.items())

    def __enter__(self):
        first, *others = self
        try:
            first.run("ip", "link", "add", "lan", "type", "bridge")
            for host in others:
                pair = ["ip", "link", "add", host.name, "netns", first.pid, "type", "veth", "peer", "lan"]
                subprocess.run(list(map(str, [*pair, "netns", host.pid])), check=True)
                first.run("ip", "link", "set", host.name, "master", "lan", "up")
            for host in self:
                host.run("sh", "-c", f"ip address add {host.address}/24 dev lan && ip link set lan up")
                assert "default" not in host.run("ip", "route").stdout
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for host in self:
            host.kill()
