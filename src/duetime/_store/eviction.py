"""Whether a server may delete jobs when it is full."""

import re

# No key of ours has a TTL, so these take none.
_SAFE_POLICIES = (
    "noeviction",
    "volatile-lru",
    "volatile-lfu",
    "volatile-random",
    "volatile-ttl",
    "volatile-lrm",
)
EVICTION_FIX = "Set maxmemory-policy to noeviction"


def parse_info(text: bytes) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):(.*?)\r?$", text.decode(errors="replace"), re.MULTILINE))


def never_evicts(info: dict[str, str]) -> bool:
    """Only what is known to be safe is. A service may have a limit that it does not show."""
    policy = info.get("maxmemory_policy", "")
    return policy in _SAFE_POLICIES or (
        policy.startswith("allkeys-") and info.get("maxmemory") == "0"
    )


def evicting_policy(info: dict[str, str]) -> str | None:
    """None also if the server does not say."""
    return None if never_evicts(info) else info.get("maxmemory_policy") or None
