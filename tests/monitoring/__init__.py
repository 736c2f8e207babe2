"""The alert rules and the dashboards, against a real Prometheus."""
