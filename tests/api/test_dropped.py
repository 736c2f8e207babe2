"""The answer to a write tells which events were not stored."""


def test_duplicates_and_erased_events_are_not_called_accepted(start):
    api = start(identify_event="identify", forget_event="forget")
    ann, bob = ({"user": user, "item": "mug", "timestamp": 1_700_000_000} for user in "ab")

    def post(*events):
        return api.ok("POST", "/v1/events", list(events))

    assert post(ann, ann) == {"accepted": 1, "skipped": 0, "dropped": 1}
    assert post(ann, bob) == {"accepted": 1, "skipped": 0, "dropped": 1}
    api.ok("DELETE", "/v1/users/b")
    assert post(bob | {"item": "pot"}) == {"accepted": 0, "skipped": 0, "dropped": 1}
    link = {"user": "c", "alias": "d", "event": "identify"}
    assert post(link, {"user": "a", "event": "forget"}) == {"accepted": 2, "skipped": 0}
