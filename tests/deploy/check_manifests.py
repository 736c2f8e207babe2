"""`make manifests`: a real API server admits the manifests, and podman runs their pods.

There is no kubelet and no controller, so this makes one pod of each template and sends its probes.
Kafka and Redis are the compose file's.
"""

import json
import shutil
import time
from base64 import b64decode
from contextlib import ExitStack, suppress
from secrets import token_hex
from subprocess import DEVNULL, STDOUT

import pytest
import urllib3
import yaml

from deploy.engine import PODMAN, ROOT, engine, run, wait
from deploy.stack import IMAGE, PROJECT, built_stack, in_background
from headrace.client import Client
from headrace_cli.demo.shop import simulate
from headrace_cli.servers import free_port
from headrace_cli.servers.install import conda_program

WRITE_KEY = token_hex(24)
SECRETS = {
    "headrace-servers": ["HEADRACE_REDIS_URL=redis://redis:6379/0"],
    "headrace-api-keys": [
        f"HEADRACE_API_READ_KEY={token_hex(24)}",
        f"HEADRACE_API_WRITE_KEY={WRITE_KEY}",
    ],
}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("kubernetes"), token_hex(24)
    store, peers, port = *(f"http://127.0.0.1:{free_port()}" for _ in "ab"), free_port()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "config").touch()
    run("openssl", "genrsa", "-out", folder / "accounts.key")
    etcd = [conda_program("etcd", "etcd"), f"--listen-peer-urls={peers}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    server = [
        conda_program("kubernetes-server", "kube-apiserver"),
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=headrace",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    ]
    client = [
        conda_program("kubernetes-client", "kubectl"),
        f"--server=https://127.0.0.1:{port}",
        f"--token={token}",
        "--certificate-authority=apiserver.crt",
        "--kubeconfig=config",
        "--cache-dir=cache",
        "--namespace=headrace",
        "--warnings-as-errors",
    ]

    def kubectl(*words, **options):
        return run(*client, *words, cwd=folder, **options)

    with ExitStack() as exits:
        log = exits.enter_context((folder / "servers.log").open("w"))
        for command in etcd, server:
            exits.enter_context(in_background(*command, cwd=folder, stdout=log, stderr=log))
        wait(lambda: kubectl("get", "--raw", "/readyz", check=False, stderr=DEVNULL) == "ok")
        yield kubectl


@pytest.fixture(scope="module")
def pods(kubectl, tmp_path_factory):
    """Follows the manual, and gives each role's pod as the API server has admitted it."""
    folder = shutil.copytree(ROOT / "infra/kubernetes", tmp_path_factory.mktemp("edited") / "all")
    kustomization = yaml.safe_load((folder / "kustomization.yaml").read_text())
    kustomization["resources"].remove("scaling.yaml")  # There is no KEDA.
    kustomization["images"][0] |= {"newName": IMAGE, "newTag": "latest"}
    kustomization["configMapGenerator"][0]["literals"][0] = "HEADRACE_KAFKA_BOOTSTRAP=kafka:19092"
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))

    kubectl("create", "namespace", "headrace")
    kubectl("label", "namespace", "headrace", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("create", "serviceaccount", "default")
    for name, literals in SECRETS.items():
        kubectl("create", "secret", "generic", name, *(f"--from-literal={it}" for it in literals))
    print(kubectl("apply", "--validate=strict", "--kustomize", folder))
    kubectl("create", "job", "--from=cronjob/headrace-refit", "first")

    admitted = {}
    for owner in json.loads(kubectl("get", "deployments,jobs", "--output=json"))["items"]:
        pod = {"apiVersion": "v1", "kind": "Pod", **owner["spec"]["template"]}
        (container,) = pod["spec"]["containers"]
        pod["metadata"]["name"] = f"{PROJECT}-{container['name']}"
        container["imagePullPolicy"] = "Never"
        created = kubectl("create", "--filename=-", "--output=json", input=json.dumps(pod))
        admitted[container["name"]] = json.loads(created)
    return admitted


@pytest.fixture(scope="module")
def play(kubectl, pods, tmp_path_factory):
    """Starts a role's pod, and gives the addresses of its ports by their names."""
    assert PODMAN, "pods need ENGINE=podman"
    folder = tmp_path_factory.mktemp("pods")
    settings = json.loads(kubectl("get", "configmaps,secrets", "--output=json"))["items"]
    for each in settings:  # Podman 4 cannot read a Secret into the environment.
        if each["kind"] == "Secret":
            each["kind"] = "ConfigMap"
            each["data"] = {key: b64decode(text).decode() for key, text in each["data"].items()}

    def play(role):
        pod = json.loads(json.dumps(pods[role]).replace('"secretRef"', '"configMapRef"'))
        (container,) = pod["spec"]["containers"]
        for probe in "startupProbe", "livenessProbe":  # Podman's own would need curl in the image.
            container.pop(probe, None)
        ports = container.get("ports", ())
        for port in ports:
            port |= {"hostIP": "127.0.0.1", "hostPort": free_port()}
        path = folder / f"{role}.yaml"
        path.write_text(yaml.safe_dump_all([*settings, pod]))
        exits.callback(engine, "pod", "rm", "--force", "--ignore", pod["metadata"]["name"])
        engine("kube", "play", "--network", f"{PROJECT}_default", path)
        exits.callback(lambda: (folder / f"{role}.log").write_text(logs(role)))
        return {port["name"]: f"http://127.0.0.1:{port['hostPort']}" for port in ports}

    with ExitStack() as exits:
        exits.enter_context(built_stack(folder)).up("kafka", "redis")
        yield play


def container_of(role):
    return f"{PROJECT}-{role}-{role}"


def logs(role):
    return engine("logs", container_of(role), stderr=STDOUT)


def passes(pod, probe, addresses):
    request = pod["spec"]["containers"][0][probe]["httpGet"]
    with suppress(urllib3.exceptions.HTTPError):
        url = addresses[request["port"]] + request["path"]
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200


def test_the_api_server_admits_the_pods_as_restricted_and_refuses_one_that_is_not(kubectl, pods):
    assert pods.keys() == {"api", "refit", "worker"}
    plain = "run", "plain", f"--image={IMAGE}"
    assert 'violates PodSecurity "restricted' in kubectl(*plain, check=False, stderr=STDOUT)


def test_the_pods_turn_events_into_a_refitted_list(pods, play):
    worker, api = play("worker"), play("api")
    wait(lambda: passes(pods["worker"], "livenessProbe", worker))
    wait(lambda: passes(pods["api"], "startupProbe", api))
    assert not passes(pods["worker"], "readinessProbe", worker)  # It has no topic yet.
    engine("exec", container_of("api"), "headrace", "setup")
    for role, addresses in ("worker", worker), ("api", api):
        wait(lambda r=role, at=addresses: passes(pods[r], "readinessProbe", at))
        assert passes(pods[role], "livenessProbe", addresses)
        assert (
            b"headrace_generation" in urllib3.request("GET", f"{addresses['metrics']}/metrics").data
        )

    assert urllib3.request("GET", f"{api['http']}/v1/status").status == 401
    with Client(api["http"], WRITE_KEY, timeout=60) as client:
        for events in simulate(6_000, users=300, end=time.time() - 60).iter_slices(1000):
            client.send(events.to_dicts())
        client.send({"user": "ann", "item": "sku-2"})
        wait(lambda: client.history("ann").events)

        play("refit")
        assert engine("wait", container_of("refit")) == "0\n", logs("refit")
        wait(lambda: client.recommend("ann").generation == 1)
        answer = client.recommend("ann")
        assert answer.source == "personal" and len(answer.items) == 20

    for role in "worker", "api":
        grace = pods[role]["spec"]["terminationGracePeriodSeconds"]
        engine("stop", f"--time={grace}", container_of(role))
        (state,) = json.loads(engine("container", "inspect", container_of(role)))
        assert state["HostConfig"]["ReadonlyRootfs"] and state["State"]["ExitCode"] == 0, logs(role)
