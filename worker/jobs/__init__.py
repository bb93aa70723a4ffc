"""A folder for each job type: its `spec`, its `run`, its `plots`, and the words of its `report`."""
