"""Builds images under the names of those that the stack pulls, for a machine with no registry.

It needs root and debootstrap. An image that is already there is left alone.
"""

import re
import shutil
import ssl
import tempfile
from pathlib import Path

import yaml

from deploy.engine import ROOT, STAND_IN, build, engine, exists, run
from headrace_cli.servers.install import conda_program, kafka_jars

HERE = Path(__file__).parent
(PYTHON,) = re.findall(r"(?m)^FROM (python:\S+)", (ROOT / "Dockerfile").read_text())
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
PROGRAMS = {
    "kafka": kafka_jars,
    "redis": lambda: conda_program("redis-server>=8", "redis-server").parents[1],
}


def import_python(folder):
    """Debian with its own Python, which trusts the certificates that this machine does."""
    root, trusted = folder / "root", "etc/ssl/trusted.pem"
    packages = "--include=python3,python3-venv,python3-pip,python-is-python3,ca-certificates,wget"
    run("debootstrap", "--variant=minbase", packages, "bookworm", root)
    (root / "usr/lib/python3.11/EXTERNALLY-MANAGED").unlink()
    shutil.rmtree(root / "var/cache/apt/archives")
    shutil.copy(ssl.get_default_verify_paths().cafile, root / trusted)
    run("tar", "--create", "--file", folder / "root.tar", "--directory", root, ".")
    changes = [
        "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        f"ENV SSL_CERT_FILE=/{trusted}",
        f"ENV PIP_CERT=/{trusted}",
        f"LABEL {STAND_IN}=true",
    ]
    engine("import", *(f"--change={each}" for each in changes), folder / "root.tar", PYTHON)


def build_server(name, folder):
    if name in PROGRAMS:
        shutil.copytree(PROGRAMS[name](), folder / "programs", symlinks=True)
    shutil.copy(HERE / "start-kafka.sh", folder)
    options = "--file", HERE / "Dockerfile", "--target", name, "--build-arg", f"BASE={PYTHON}"
    build(SERVICES[name]["image"], folder, *options)


if __name__ == "__main__":
    if not exists(PYTHON):
        with tempfile.TemporaryDirectory() as folder:
            import_python(Path(folder))
    for name in "kafka", "redis", "prometheus":
        if not exists(SERVICES[name]["image"]):
            with tempfile.TemporaryDirectory() as folder:
                build_server(name, Path(folder))
