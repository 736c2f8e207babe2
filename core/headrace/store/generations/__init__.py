"""Stored models, the trail that follows them, and engines that keep up with both."""
