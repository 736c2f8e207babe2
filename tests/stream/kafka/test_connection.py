import logging

import pytest

from headrace.errors import Outage
from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_cli.servers import free_port
from headrace_stream.jobs.produce import produce_events
from headrace_stream.kafka.finding import with_workers_kafka
from headrace_stream.kafka.topics import DescribeTopic


def test_aiokafkas_repeated_complaint_is_logged_once(caplog):
    for attempt in range(3):
        logging.getLogger("aiokafka").error("no broker, attempt %d", attempt)
    logging.getLogger("aiokafka").error("something else")
    assert caplog.messages == ["no broker, attempt 0", "something else"]


def test_broker_without_topic_ids_is_asked_the_older_way():
    versions = [DescribeTopic("t").prepare({3: (0, newest)}) for newest in (8, 13)]
    assert [(ask.API_VERSION, ask.allow_auto_topic_creation) for ask in versions] == [
        (4, False),
        (10, False),
    ]


def test_produce_names_a_broker_that_is_not_there():
    settings = Settings(kafka_bootstrap=f"127.0.0.1:{free_port()}")
    with pytest.raises(Outage, match=f"{settings.kafka_bootstrap} is not answering"):
        produce_events(to_events([{"user": "ann", "item": "tea"}], settings), settings)


@pytest.mark.parametrize(
    ("given", "mend"),
    [
        ({"kafka_sasl_password": "s3cret"}, "set kafka_security_protocol"),
        ({"kafka_security_protocol": "SASL_SSL"}, "needs kafka_sasl_username"),
        ({"kafka_ca_file": "ca.pem"}, "set kafka_security_protocol"),
        ({"kafka_sasl_mechanism": "AWS_MSK_IAM"}, "needs kafka_security_protocol SASL_SSL"),
        ({"kafka_oauth_token_url": "https://127.0.0.1/token"}, "OAUTHBEARER goes with"),
        ({"kafka_list_topic": "events"}, "must differ"),
        ({"kafka_bootstrap": "kafka:port"}, "host:port"),
        ({"kafka_bootstrap": "PLAINTEXT://kafka:9092"}, "host:port"),
    ],
)
def test_kafka_settings_that_cannot_work_are_refused(given, mend):
    with pytest.raises(ValueError, match=mend):
        Settings(**given)


def test_an_aws_role_is_a_login_though_it_has_no_password(settings):
    login = {"kafka_security_protocol": "SASL_SSL", "kafka_sasl_mechanism": "AWS_MSK_IAM"}
    with Store.open(settings) as store:
        found = with_workers_kafka(store, settings.model_copy(update=login))
    assert found.kafka_sasl_mechanism == "AWS_MSK_IAM"
