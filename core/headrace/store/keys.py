"""The name of every Redis key."""

BUCKETS = 1
"""Users' keys carry a bucket number so that a cluster can spread them. One Redis has one."""


class KeyNames:
    """Keys with the same text in braces share a cluster slot, so one script may touch them."""

    def __init__(self, prefix: str) -> None:
        bucket, meta = f"{prefix}:{{0}}:", f"{prefix}:{{meta}}:"

        self.everything = prefix + ":{"
        """Starts every key of this store, and none of another's."""

        # A user's or a blob's id follows these.
        self.history = bucket + "history:"
        self.list = bucket + "list:"
        self.blob = meta + "blob:"

        self.names = bucket + "names"
        self.marks = bucket + "marks"
        self.erasures = bucket + "erasures"
        self.joint_revisions = bucket + "joint-revisions"
        self.watermarks = bucket + "watermarks"
        self.list_promotion = bucket + "list-promotion"
        self.dead_letters = bucket + "dead-letters"
        self.dead_letter_order = bucket + "dead-letter-order"
        self.dead_letter_totals = bucket + "dead-letter-totals"

        self.format = meta + "format"
        self.state = meta + "state"
        self.trail = meta + "trail"
        self.catalog = meta + "catalog"
        self.catalog_changes = meta + "catalog-changes"
        self.accounts = meta + "accounts"
        self.aliases = meta + "aliases"
        self.outcomes = meta + "outcomes"
        self.refit_lock = meta + "refit-lock"
        self.checkpoint_lease = meta + "checkpoint-lease"
        self.monitoring = meta + "monitoring:"
        """Starts the keys behind the fleet's metrics, which no backup holds."""
