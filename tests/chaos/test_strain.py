import pytest

from chaos import strain

pytestmark = pytest.mark.slow


def test_tenfold_burst_is_cleared_in_flat_memory(settings, kafka, tmp_path):
    small_batches = settings.model_copy(update={"batch_size": 250})
    usual, tenfold, harm = strain.burst(small_batches, kafka, tmp_path, 120_000)
    assert tenfold.peak_mb < usual.peak_mb + strain.MOST_GROWTH_MB
    assert not any(harm.values()), harm


def test_no_bot_takes_over_other_users_lists(settings):
    settings = settings.model_copy(update={"factors": 16, "iterations": 3})
    clean = strain.beside_a_bot(settings, None, 0)
    assert clean[0].hits > 0.1
    for bot in strain.BOTS:
        live, refitted = strain.beside_a_bot(settings, bot, 40_000)
        assert strain.is_unharmed(live, clean[0]), (bot, live)
        assert strain.is_unharmed(refitted, clean[1]), (bot, refitted)
