"""The files of cluster/, against their schemas."""

import gzip
import json
import re
import shlex
import shutil
import subprocess
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import dockerfile
import jsonschema
import kubernetes_validate
import pytest
import typer
import yaml
from hosts import require_programs

from pccore.cli.app import app
from pccore.cli.parsed import parse
from pccore.cli.running import require_fit_for_a_job
from pccore.storage import status

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
KUBERNETES = "1.33"


def read(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads(Path(find_spec("ray").origin).with_name("autoscaler").joinpath("ray-schema.json").read_text())
    jsonschema.validate(launcher := read("launcher.yaml"), schema)
    assert all("RAY_AUTH_MODE=token" in launcher[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))


@pytest.mark.parametrize(("name", "gpus"), [("train", 2), ("distill-gpt2-large", 8)])
def test_a_rayjob_has_valid_pods_and_commands(name, gpus):
    job = read(f"kuberay/{name}.yaml")["spec"]
    cluster, claims = job["rayClusterSpec"], list(yaml.safe_load_all((CLUSTER / "kuberay/storage.yaml").read_text()))
    [workers] = cluster["workerGroupSpecs"]
    pods = [group["template"] for group in (cluster["headGroupSpec"], workers)]
    for resource in *claims, *({"apiVersion": "v1", "kind": "Pod", **pod} for pod in pods):
        kubernetes_validate.validate(resource, KUBERNETES, strict=True)
    assert (cluster["authOptions"], cluster["rayVersion"]) == ({"mode": "token"}, version("ray"))
    assert workers["replicas"] * pods[1]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == gpus
    for pod in pods:
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in pod["spec"]["containers"][0]["volumeMounts"]}
        assert mounts.pop("/dev/shm")["emptyDir"] == {"medium": "Memory"}
        used = {volume["persistentVolumeClaim"]["claimName"] for volume in mounts.values()}
        assert used <= {claim["metadata"]["name"] for claim in claims}

    context, words = typer.Context(typer.main.get_command(app)), shlex.split(job["entrypoint"])
    for line in words[2].split(" && ") if words[0] == "bash" else [job["entrypoint"]]:
        wrapper, _, work = line.partition(" -- ")
        command = parse(context, shlex.split(work))
        require_fit_for_a_job(command, 3)
        assert (wrapper, command.values["workers"]) == ("pccore job run --retries 3", gpus)
        assert all(path.is_relative_to("/shared") for path in command.paths(True) + command.paths(False))


def strict(schema):
    """Kubernetes' schemas allow a misspelt field."""
    if "properties" in schema:
        fields = {name: strict(field) for name, field in schema["properties"].items()}
        return schema | {"properties": fields, "additionalProperties": False}
    return schema | ({"items": strict(schema["items"])} if "items" in schema else {})


def test_the_rayjobs_fit_kuberays_schema(real_data):
    with gzip.open(real_data / "kuberay-1.7.0-rayjob-crd.yaml.gz") as file:
        [served] = [each for each in yaml.load(file, yaml.CSafeLoader)["spec"]["versions"] if each["name"] == "v1"]
    validator = jsonschema.Draft4Validator(strict(served["schema"]["openAPIV3Schema"]))
    for name in "train", "distill-gpt2-large":
        validator.validate(job := read(f"kuberay/{name}.yaml"))
        assert (job["apiVersion"], job["kind"]) == ("ray.io/v1", "RayJob")
    job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["replica"] = 1
    assert not validator.is_valid(job)


def test_the_dockerfile_parses_and_copies_only_what_the_builder_is_sent():
    steps = dockerfile.parse_file(str(CLUSTER / "Dockerfile"))
    copied = {source for step in steps if step.cmd.upper() == "COPY" for source in step.value[:-1]}
    assert copied == set(re.findall("^!(.*)", (CLUSTER / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in copied)
    assert steps[0].value[0].startswith(f"python:{(ROOT / '.python-version').read_text().strip()}-")


def test_status_and_the_alerts_share_their_limits():
    rules = {rule["alert"]: rule["expr"].split() for rule in read("prometheus/alerts.yml")["groups"][0]["rules"]}
    assert str(status.STALLED_SECONDS) in rules["PccoreStalled"]
    assert str(status.VANISHED_SECONDS) in rules["PccoreVanished"]


@pytest.mark.full
def test_promtool_accepts_the_configuration_and_the_alerts_fire_when_they_should(tmp_path):
    require_programs("promtool")
    shutil.copytree(CLUSTER / "prometheus", tmp_path, dirs_exist_ok=True)
    (tmp_path / "token").write_text("secret")
    subprocess.run(["promtool", "check", "config", tmp_path / "prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


@pytest.mark.full
def test_shellcheck_accepts_the_slurm_script():
    require_programs("shellcheck")
    subprocess.run(["shellcheck", CLUSTER / "slurm.sbatch"], check=True)
