"""Changes to a site other than events. Each goes through `Journal.changing`."""
