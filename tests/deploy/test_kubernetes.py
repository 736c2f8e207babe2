import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import typer.main
import yaml

from headrace.settings.loading import load_settings
from headrace_cli.main import app
from headrace_cli.servers.install import conda_program
from headrace_stream.api.auth import check_address

ROOT = Path(__file__).parents[2]
OLDEST = "1.32"


@pytest.fixture(scope="module")
def objects():
    command = [conda_program("kustomize", "kustomize"), "build", ROOT / "infra/kubernetes"]
    return list(yaml.safe_load_all(subprocess.check_output(command)))


def of_kind(objects, kind):
    return [each for each in objects if each["kind"] == kind]


def pod_of(objects, role):
    specs = [each["spec"] for each in of_kind(objects, "Deployment")]
    specs += [each["spec"]["jobTemplate"]["spec"] for each in of_kind(objects, "CronJob")]
    pods = {spec["template"]["metadata"]["labels"]["app"]: spec["template"] for spec in specs}
    (container,) = pods[f"headrace-{role}"]["spec"]["containers"]
    return pods[f"headrace-{role}"], container


def environment_of(objects, container):
    """The secrets are those that the docs have the operator make."""
    sources = {each["metadata"]["name"]: each["data"] for each in of_kind(objects, "ConfigMap")}
    docs = (ROOT / "docs/operate/deployment.md").read_text().replace("\\\n", "")
    for name, options in re.findall(r"create secret generic (\S+) (.*)", docs):
        given = re.findall(r"--from-literal=(\w+)=(\S+)", options)
        sources[name] = {key: key if text.startswith("$(") else text for key, text in given}
    environment = {}
    for source in container["envFrom"]:
        (reference,) = source.values()
        environment |= sources[reference["name"]]
    for each in container.get("env", ()):
        if "valueFrom" in each:
            bound, resource = each["valueFrom"]["resourceFieldRef"]["resource"].split(".")
            each = each | {"value": container["resources"][bound][resource]}
        environment[each["name"]] = each["value"]
    return environment


def test_objects_fit_the_kubernetes_schemas(objects):
    built_in = [each for each in objects if each["kind"] != "ScaledObject"]
    assert {"Deployment", "CronJob", "Service"} <= {each["kind"] for each in built_in}
    for each in built_in:
        kubernetes_validate.validate(each, OLDEST, strict=True)


def test_the_validator_refuses_a_misspelt_field(objects):
    (job,) = of_kind(objects, "CronJob")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(job | {"spec": job["spec"] | {"zone": "UTC"}}, OLDEST, True)


@pytest.mark.parametrize("role", ["worker", "api", "refit"])
def test_a_pod_runs_a_real_command_with_real_settings(objects, role, monkeypatch, tmp_path):
    pod, container = pod_of(objects, role)
    name, *options = container["args"]
    typer.main.get_command(app).commands[name].make_context(name, options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", environment_of(objects, container))
    settings = load_settings()
    check_address(settings)
    assert (settings.api_write_key is not None) == (role == "api")

    listening = {
        "metrics": (settings.metrics_host, settings.metrics_port),
        "http": (settings.api_host, settings.api_port),
    }
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", ())}
    for name, port in ports.items():
        assert listening[name] == ("0.0.0.0", port)
    if role != "refit":
        port = {"worker": "metrics", "api": "http"}[role]
        assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": port}
        assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": port}
        assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(ports["metrics"])


@pytest.mark.parametrize("role", ["worker", "api", "refit"])
def test_a_pod_is_confined(objects, role):
    pod, container = pod_of(objects, role)
    assert pod["spec"]["securityContext"]["runAsNonRoot"]
    # The kubelet can check only a number.
    assert re.search(r"(?m)^USER [1-9]\d*\b", (ROOT / "Dockerfile").read_text())
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert container["resources"]["limits"].keys() == {"cpu", "memory"}


def test_workers_scale_on_the_lag_of_their_own_group(objects):
    (scaled,) = (each["spec"] for each in of_kind(objects, "ScaledObject"))
    deployments = {each["metadata"]["name"]: each for each in of_kind(objects, "Deployment")}
    target = deployments[scaled["scaleTargetRef"]["name"]]["spec"]
    (container,) = target["template"]["spec"]["containers"]
    assert container["args"] == ["worker"] and "replicas" not in target
    (trigger,) = scaled["triggers"]
    read = {text for name, text in trigger["metadata"].items() if name.endswith("FromEnv")}
    assert read == {f"HEADRACE_KAFKA_{name}" for name in ("BOOTSTRAP", "TOPIC", "GROUP")}
    assert read <= environment_of(objects, container).keys()
