from itertools import product

import numpy as np

from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.histories import details

FIELDS = {"price": 4.5, "progress": 0.5, "order": "o1", "storefront": "de", "list": "home"}


def test_any_fields_are_read_back_beside_any_others():
    choices = [
        {name: FIELDS[name] for name, given in zip(FIELDS, mask, strict=True) if given}
        for mask in product([False, True], repeat=len(FIELDS))
    ]
    for pair in product(choices, repeat=2):
        events = to_events([{"user": "ann", "item": "tea", **each} for each in pair], Settings())
        data, spans = details.encode(events)
        numbers = details.numbers(data.tobytes(), spans)
        for name in "price", "progress":
            expected = [each.get(name, np.nan) for each in pair]
            np.testing.assert_array_equal(numbers.get(name, [np.nan] * 2), expected)
        assert [bool(key) for key in numbers.get("order", [0, 0])] == ["order" in e for e in pair]
