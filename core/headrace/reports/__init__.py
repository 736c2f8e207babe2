"""What Headrace tells people of a deployment and of its lists."""
