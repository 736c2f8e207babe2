"""What every benchmark shares: logs, commands, clocks and tables."""
