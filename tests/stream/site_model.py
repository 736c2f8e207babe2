"""What a site must hold after its acknowledged writes, in plain Python."""

WITHHOLDING = ("hidden", "available_from")
"""These fields last until a write names them, through a replacement or a deletion too."""


def fields_of(answer):
    """An item as the API gives it, in the model's form."""
    named = {name: answer.get(name) for name in ("title", *WITHHOLDING)}
    return {name: value for name, value in named.items() if value} | answer.get("attributes", {})


class SiteModel:
    def __init__(self):
        self.fields, self.listed = {}, set()
        self.placements = {}
        self.accounts = {}
        """By alias."""
        self.events = set()
        """Each is a user, an item and a time."""
        self.bans = {}
        """For each id that is forgotten for good, the ids that were forgotten with it."""

    def update(self, item, fields):
        """None clears a field, and so does a `hidden` that is false."""
        merged = self.fields.get(item, {}) | fields
        self.fields[item] = {
            name: value
            for name, value in merged.items()
            if value is not None and value is not False
        }
        self.listed.add(item)

    def delete(self, item):
        old = self.fields.get(item, {})
        self.fields[item] = {name: old[name] for name in WITHHOLDING if name in old}
        self.listed.discard(item)

    def replace(self, item, fields):
        self.delete(item)
        self.update(item, fields)

    def listing(self, item):
        return self.fields[item] if item in self.listed else None

    def shown(self, items):
        return {item for item in items if self.fields.get(item, {}).keys().isdisjoint(WITHHOLDING)}

    def set_placement(self, name, placement):
        self.placements.pop(name, None)
        if placement:
            self.placements[name] = placement

    def link(self, alias, user):
        """The first link of an alias wins, and links form no chains. Gives the alias's account."""
        if alias in self.accounts:
            return self.accounts[alias]
        account = self.accounts.get(user, user)
        if account != alias:
            self.accounts |= dict.fromkeys(self.linked(alias), account)
        return account

    def linked(self, user):
        account = self.accounts.get(user, user)
        return {account} | {alias for alias, own in self.accounts.items() if own == account}

    def lift(self, user):
        together = self.bans.get(user, set())
        self.bans = {other: own for other, own in self.bans.items() if other not in together}
        return len(together)

    def forget(self, user, for_good):
        linked = self.linked(user)
        if for_good:
            self.bans = dict.fromkeys(linked, linked) | self.bans
        self.events = {event for event in self.events if event[0] not in linked}
        self.accounts = {alias: own for alias, own in self.accounts.items() if own not in linked}

    def purge(self, user_or_item):
        self.events = {event for event in self.events if user_or_item not in event}
