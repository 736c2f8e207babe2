"""The refit's recipe: from every history to a fitted engine."""
