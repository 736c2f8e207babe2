"""What /metrics serves. docs/operate/monitoring.md defines every series."""
