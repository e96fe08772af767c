import time

PATIENCE = 30  # only a broken product takes this long


def wait_until(condition, timeout=PATIENCE):
    """Return the condition's first true value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, "the condition never held"
        time.sleep(min(0.005 + waited / 10, 0.05))  # asking takes processor time from other tests
    return value


def wait_for_status(job, status):
    return wait_until(lambda: (info := job.info()).status == status and info)
