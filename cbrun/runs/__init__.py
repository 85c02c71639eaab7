"""The plan of a run, its scheduling and its upkeep."""
