"""What lists lead to: their ids, experiments, and the statistics of a comparison."""
