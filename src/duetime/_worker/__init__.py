"""What runs jobs: the exchange loop, the executor, leases and the supervisor."""
