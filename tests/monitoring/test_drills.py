from batch.logs import START, random_clicks
from headrace.events.memory import to_events
from headrace.settings import Settings
from monitoring.prometheus import ROOT


def test_quick_faults_raise_their_own_alerts_and_a_normal_day_none(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    from bench.faults.drills import replays, report
    from bench.faults.injected import DRILLS

    # Most users are known by the time that the replay starts.
    settings, start = Settings(factors=8), START + 12 * 3600
    events = to_events(random_clicks(4000), settings)
    quick = [drill for drill in DRILLS if drill.hours <= 12]
    runs = replays(settings, events, start, start + 12 * 3600, quick)
    assert [report(start, *run) for run in runs] == [True] * 3, capsys.readouterr().out
