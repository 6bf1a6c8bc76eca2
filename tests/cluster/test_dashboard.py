"""`--dashboard`, for an embedded Ray."""

import json
import re
import signal
from pathlib import Path

import pytest
from hosts import Network, eventually, require_programs

pytestmark = pytest.mark.full

DATA = Path(__file__).parents[2] / "datasets/train.csv"


def test_it_has_the_workers_and_metrics_needs_the_token_and_stays_on_loopback(tmp_path):
    require_programs("curl", "strace")
    with Network(tmp_path, "laptop") as [laptop]:
        (tmp_path / "home/ray_bootstrap_config.yaml").unlink()  # The embedded Ray must bring its own.
        strace = "strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-s0", "-otrace"
        line = "-m", "pccore", "train", DATA, "--out=runé", "--states=4", "--epochs=1000000", "--workers=2"
        traced = laptop.start(*strace, "python", *line, "--dashboard", log="log")
        url, token = eventually(lambda: re.search(r"is at (\S+).* in (\S+)", (tmp_path / "log").read_text())).groups()
        header = f"Authorization: Bearer {Path(token).read_text()}"

        def get(address, *options):
            return laptop.run("curl", "--silent", *options, address, check=False).stdout

        def metrics():
            groups = json.loads(get(f"{url}/api/prometheus/sd", "--header", header))
            return "".join(get(f"{at}/metrics", "--header", header) for group in groups for at in group["targets"])

        eventually(lambda: re.search(r'ray_pccore_worker_compute_seconds\{.*run="run.+xe9".*worker="1"', metrics()))
        assert "worker-1" in get(f"{url}/api/v0/actors", "--header", header)
        assert get(f"{url}/api/v0/actors").startswith("Unauthorized")
        traced.children()[0].children()[0].send_signal(signal.SIGTERM)
        assert traced.wait(120) == 143 and not Path(token).exists()

    pattern = r'port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    places = set(re.findall(pattern, (tmp_path / "trace").read_text()))
    assert ("8265", "127.0.0.1") in places
    assert [(port, at) for port, at in places if port == "53" or not re.search(r"(^|:)127\.|^::1$", at)] == []
