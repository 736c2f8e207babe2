"""`headrace demo`: the whole loop on local servers."""
