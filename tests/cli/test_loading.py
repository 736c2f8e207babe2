from pathlib import Path

import pytest

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.settings.loading import as_environment, load_settings


def test_flags_win_over_variables_which_win_over_the_file(monkeypatch):
    Path("headrace.toml").write_text("seed = 1\nlist_size = 1\nbatch_size = 1\n")
    monkeypatch.setenv("HEADRACE_LIST_SIZE", "2")
    monkeypatch.setenv("HEADRACE_BATCH_SIZE", "2")
    settings = load_settings(flags={"batch_size": "3"})
    assert (settings.seed, settings.list_size, settings.batch_size) == (1, 2, 3)


def test_a_named_file_replaces_the_default_one(monkeypatch):
    for name, seed in [("headrace.toml", 1), ("variable.toml", 2), ("flag.toml", 3)]:
        Path(name).write_text(f"seed = {seed}\r\n", encoding="utf-8-sig")
    monkeypatch.setenv("HEADRACE_CONFIG", "variable.toml")
    assert load_settings().seed == 2
    assert load_settings(Path("flag.toml")).seed == 3
    with pytest.raises(HeadraceError, match=r"missing\.toml"):
        load_settings(Path("missing.toml"))


def test_text_is_json_only_for_tables():
    settings = load_settings(flags={"weights": '{"like": 2}', "kafka_group": "[007]"})
    assert (settings.weights["like"], settings.kafka_group) == (2, "[007]")


def test_an_empty_variable_unsets_an_optional_setting(monkeypatch):
    Path("headrace.toml").write_text('kafka_list_topic = "lists"')
    monkeypatch.setenv("HEADRACE_KAFKA_LIST_TOPIC", "")
    assert load_settings().kafka_list_topic is None


def test_settings_survive_the_environment(monkeypatch):
    settings = Settings(redis_url="redis://:hunter2@127.0.0.1:1", weights={"é": -1}, seed=4)
    for name, value in as_environment(settings).items():
        monkeypatch.setenv(name, value)
    assert load_settings() == settings


def test_a_misspelt_variable_is_refused_but_those_of_kubernetes_are_not(monkeypatch):
    monkeypatch.setenv("HEADRACE_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("HEADRACE_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("HEADRACE_API_PORT_80_TCP_PROTO", "tcp")
    assert load_settings() == Settings()
    monkeypatch.setenv("HEADRACE_REDIS_URI", "x")
    with pytest.raises(HeadraceError, match=r"HEADRACE_REDIS_URI.*did you mean redis_url"):
        load_settings()


@pytest.mark.parametrize(
    ("toml", "flags", "message"),
    [
        ('redis_pasword = "hunter2"', {}, "did you mean redis_password"),
        ('redis_password = ["hunter2"]', {}, r"redis_password \(from headrace.toml\)"),
        ("redis_password = hunter2", {}, "not valid TOML.*line 1"),
        ('[redis]\nurl = "hunter2"', {}, r"not under \[redis\]"),
        ('kafka_sasl_password = "hunter2"', {}, "kafka_security_protocol"),
        ("", {"seed": "hunter2"}, r"seed \(from the command line\).*integer"),
        ("", {"weights": "{hunter2"}, "weights.*not valid JSON"),
        ("", {"weights": '{"view": "hunter2"}'}, r"weights\.view"),
        ("", {"redis://:hunter2@127.0.0.1?db": "1"}, "unknown setting"),
    ],
)
def test_an_error_names_the_cause_and_never_the_value(toml, flags, message):
    Path("headrace.toml").write_text(toml)
    with pytest.raises(HeadraceError, match=message) as caught:
        load_settings(flags=flags)
    assert "hunter2" not in str(caught.value)
