import io
import json
from itertools import chain

from headrace.events.export import json_records
from headrace.events.formats import files, sources
from headrace.store.store import Store
from headrace_batch.exporting import export_events, export_links
from headrace_batch.importing import import_file

LOG = """\
user,item,timestamp,event,value,list
007,x,1700000000.123456,view,,home
7,"a,""b",1700000001,purchase,80995,
007,x,1700000000.123456,view,,home
007,,1700000002,view,,
日本,y,4102444800,share,0.1,
"""


def exported(store):
    out = io.BytesIO()
    assert export_events(store, out) == out.getvalue().count(b"\n")
    return out.getvalue()


def test_import_accounts_for_every_row_and_is_safe_to_rerun(store, settings, tmp_path):
    path, progress = tmp_path / "log.csv", []
    path.write_text(LOG, encoding="utf-8")
    report = import_file(store, path, settings, lambda *counts: progress.append(counts))
    assert (report.stored, report.duplicates, report.file.refused) == (3, 1, 1)
    assert [refusal.position for refusal in report.file.refusals] == [5]
    assert report.unknown_types == {"share": 1} and progress[-1] == (5, 5)
    again = import_file(store, path, settings)
    assert (again.stored, again.duplicates) == (0, 4)


def test_export_then_import_is_exact(store, settings, tmp_path):
    assert exported(store) == b""
    log, backup = tmp_path / "log.csv", tmp_path / "backup.jsonl"
    log.write_text(LOG, encoding="utf-8")
    import_file(store, log, settings)
    backup.write_bytes(exported(store))
    events = [json.loads(line) for line in backup.read_bytes().splitlines()]
    assert [
        (e["user"], e["item"], e["timestamp"], e.get("value"), e.get("list")) for e in events
    ] == [
        ("007", "x", 1700000000.123456, None, "home"),
        ("7", 'a,"b', 1700000001, 80995, None),
        ("日本", "y", 4102444800, 0.1, None),
    ]
    assert import_file(store, backup, settings).stored == 0
    elsewhere = settings.model_copy(update={"key_prefix": settings.key_prefix + "-copy"})
    with Store.open(elsewhere) as copy:
        assert import_file(copy, backup, settings).stored == 3
        assert import_file(copy, log, settings).stored == 0
        assert exported(copy) == backup.read_bytes()


def test_exported_links_come_back_except_those_of_a_user_forgotten_since(store, settings, tmp_path):
    for alias, user in ("007", "ann"), ("phone", "007"), ("7", "bo"):
        store.aliases.link(alias, user)
    with (path := tmp_path / "links.jsonl").open("wb") as out:
        export_links(store, out)
    linking = settings.model_copy(update={"identify_event": "login"})
    with Store.open(linking.model_copy(update={"key_prefix": settings.key_prefix + "-2"})) as copy:
        assert import_file(copy, path, linking).file.refused == 0
        assert copy.aliases.everything() == {"007": "ann", "phone": "ann", "7": "bo"}
    store.histories.forget("phone")
    import_file(store, path, linking)
    assert store.aliases.everything() == {"7": "bo"}


def test_a_file_held_in_several_batches_is_stored_as_if_in_one(settings, tmp_path, monkeypatch):
    rows = [f"u{n % 4},i{n},{1_700_000_000 + n * 7 % 30},view," for n in range(30)]
    rows += ["u1,,1700000001,login,u2", "u1,,1700000015,erase,", rows[0], "u3,,1700000000,view,"]
    (path := tmp_path / "log").write_text("\n".join(["user,item,timestamp,event,alias", *rows]))
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 100)
    results = []
    for size in 1000, 3:
        monkeypatch.setattr(files, "BATCH_EVENTS", size)
        changes = {"forget_event": "erase", "identify_event": "login"}
        own = settings.model_copy(update=changes | {"key_prefix": f"{settings.key_prefix}-{size}"})
        file = files.read_events(path, own)
        assert max(map(len, file.batches())) < 6 * size
        in_order = [json_records(file.rows), [*chain(*map(json_records, file.timeline()))]]
        with Store.open(own) as store:
            report = import_file(store, path, own)
            assert import_file(store, path, own).stored == 0
            counts = report.stored, report.duplicates, report.file.refused
            results.append((counts, sorted(report.forgotten), exported(store), in_order))
    assert results[0] == results[1] and results[0][1] == ["u1", "u2"]
