"""Users' events: their bytes, and how they are appended and read."""
