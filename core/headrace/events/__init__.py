"""What an event is, and how records and files become batches of them."""
