"""What /metrics serves. docs/monitoring.md defines every series."""
