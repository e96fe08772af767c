"""Job processes: each runs one job at a time, so that the job can be stopped and harms no other."""
