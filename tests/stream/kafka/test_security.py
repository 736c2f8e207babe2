import logging

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from headrace.errors import HeadraceError
from headrace.events.memory import to_events
from headrace_cli.servers import LocalKafka, LocalRedis, free_port
from headrace_stream.jobs.produce import produce_events

KAFKA_SECRET, REDIS_SECRET = "kafka-s3cret", "redis-s3cret"
MODULES = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(directory / "both.pem")
    key = load_pem_private_key(issued.private_key_pem.bytes(), None)
    with (directory / "both.pem").open("ab") as out:  # Kafka reads only PKCS #8 keys.
        out.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return directory / "ca.pem", directory / "both.pem"


@pytest.fixture(scope="module")
def kafka(certificates):
    authority, both = certificates
    listener = "listener.name.sasl_ssl"
    properties = {
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        f"{listener}.plain.sasl.jaas.config": (
            f'{MODULES}.plain.PlainLoginModule required user_shop="{KAFKA_SECRET}";'
        ),
        f"{listener}.scram-sha-512.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required;",
        f"{listener}.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(both),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(authority),
    }
    scram = ["--add-scram", f"SCRAM-SHA-512=[name=shop,password={KAFKA_SECRET}]"]
    with LocalKafka(
        properties=properties, listeners=["SASL_SSL"], format_arguments=scram
    ) as server:
        yield server


@pytest.fixture
def secured(site, certificates):
    (authority, both), port = map(str, certificates), free_port()
    tls = ["--tls-port", str(port), "--tls-auth-clients", "no"]
    files = ["--tls-cert-file", both, "--tls-key-file", both]
    site.configure(
        redis_url=f"rediss://:{REDIS_SECRET}@127.0.0.1:{port}/0",
        redis_ca_file=authority,
        kafka_bootstrap=site.kafka.addresses["SASL_SSL"],
        kafka_security_protocol="SASL_SSL",
        kafka_sasl_username="shop",
        kafka_sasl_password=KAFKA_SECRET,
        kafka_ca_file=authority,
        kafka_cert_file=both,
        kafka_list_topic=f"{site.topic}-lists",
    )
    with LocalRedis("--requirepass", REDIS_SECRET, *tls, *files):
        yield site


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_whole_loop_over_tls_logs_no_secret(secured, mechanism, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    secured.configure(kafka_sasl_mechanism=mechanism)
    with secured.worker():
        events = to_events([secured.event("ann", "tea")], secured.settings)
        produce_events(events, secured.settings)
        secured.settle()
    secured.audit()
    logged = caplog.text + "".join(capfd.readouterr())
    assert f"Authenticated as shop via {mechanism}" in logged
    assert "s3cret" not in logged


@pytest.mark.parametrize(
    ("change", "mend"),
    [
        ({"kafka_sasl_password": "wrong-s3cret"}, "refused the login.*kafka_sasl_password"),
        ({"kafka_ca_file": None}, "cannot be trusted.*kafka_ca_file"),
        ({"kafka_ca_file": "absent.pem"}, "cannot be loaded.*kafka_ca_file"),
    ],
)
def test_wrong_credentials_stop_the_worker_and_name_the_mend(secured, change, mend):
    secured.configure(**change)
    with pytest.raises(HeadraceError, match=mend) as raised, secured.worker():
        pass
    assert "s3cret" not in str(raised.value)
