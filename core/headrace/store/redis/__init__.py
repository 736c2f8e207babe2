"""Connections to one Redis, a Sentinel or a cluster, and the names of keys."""
