"""A seeded mix of faults against every kind of job, checked against a ledger of its own."""
