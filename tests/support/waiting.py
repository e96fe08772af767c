import time

PATIENCE = 30  # only a broken product takes this long


def wait_until(condition, timeout=PATIENCE):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def wait_for_status(job, status):
    return wait_until(lambda: (info := job.info()).status == status and info)
