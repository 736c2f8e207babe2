"""How well an item sells as an addition to an order. An order of one item counts for nothing."""

from headrace.data.updates import UpdateColumns
from headrace.signals.sales import Sales, empty_sales
from headrace.signals.shared.tables import Tables


class AddOns(Sales):
    features = tuple(each._replace(name=f"add_on_{each.name}") for each in Sales.features)
    blends = {"bought-together": {"add_on_sales_2": 0.05}}
    reason = "often added to an order"
    tables = Tables("add_ons", empty_sales, "top_items")

    def learn(self, updates: UpdateColumns, clock: float) -> None:
        joins_order = updates.order & 1 == 0
        super().learn(updates._replace(bought=updates.bought * joins_order), clock)
