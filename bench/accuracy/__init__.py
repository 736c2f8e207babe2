"""How good the lists and the models are."""
