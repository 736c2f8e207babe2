import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def test_demo_traffic_runs_only_when_asked_for(compose_config, services):
    assert services.keys() - compose_config().keys() == {"traffic"}


def test_ports_are_published_on_loopback_only(services):
    ports = {name: each["ports"] for name, each in services.items() if "ports" in each}
    assert ports.keys() == {"api", "grafana", "kafka", "prometheus"}
    assert {port["host_ip"] for each in ports.values() for port in each} == {"127.0.0.1"}


def test_images_are_pinned(services):
    images = [each["image"] for each in services.values() if "build" not in each]
    images += re.findall(r"(?m)^FROM (\S+:\S+)", (ROOT / "Dockerfile").read_text())
    assert len(images) == 5
    assert [image for image in images if not re.search(r":v?\d+\.\d+\.\d+", image)] == []


def test_every_lasting_service_has_a_health_check(services):
    unchecked = {name for name, each in services.items() if "healthcheck" not in each}
    assert unchecked == {"setup", "traffic"}


def test_no_health_check_has_an_argument_that_podman_would_split(services):
    tests = [each["healthcheck"]["test"] for each in services.values() if "healthcheck" in each]
    assert [word for test in tests if test[0] == "CMD" for word in test if " " in word] == []


def test_headrace_runs_read_only(services):
    assert all(each["read_only"] for each in services.values() if "build" in each)


def test_a_dot_env_file_gives_settings_and_moves_kafka_with_its_port(compose_config):
    services = compose_config(dot_env="KAFKA_PORT=29092\nHEADRACE_ITEM_FIELD=sku\n")
    for name in "worker", "api", "refit":
        assert services[name]["environment"]["HEADRACE_ITEM_FIELD"] == "sku"
    assert services["kafka"]["ports"][0]["published"] == "29092"
    assert "//127.0.0.1:29092" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def mounted(service, path):
    """The repository's file that a container sees at `path`."""
    (found,) = (
        Path(volume["source"], Path(path).relative_to(volume["target"]))
        for volume in service["volumes"]
        if volume["type"] == "bind" and Path(path).is_relative_to(volume["target"])
    )
    return found


def test_prometheus_scrapes_the_ports_that_the_services_serve(services):
    path = services["prometheus"]["command"][0].removeprefix("--config.file=")
    config = yaml.safe_load(mounted(services["prometheus"], path).read_text())
    scraped = {
        name: str(lookup["port"])
        for job in config["scrape_configs"]
        for lookup in job.get("dns_sd_configs", ())
        for name in lookup["names"]
    }
    assert scraped == {
        name: services[name]["environment"]["HEADRACE_METRICS_PORT"] for name in ("worker", "api")
    }


def test_grafana_finds_its_dashboards_and_has_no_default_login(services):
    grafana = services["grafana"]
    settings = grafana["environment"]
    assert mounted(grafana, settings["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()
    (provider,) = mounted(grafana, "/etc/grafana/provisioning/dashboards").iterdir()
    folder = yaml.safe_load(provider.read_text())["providers"][0]["options"]["path"]
    assert list(mounted(grafana, folder).glob("*.json"))
    assert settings["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert settings["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
