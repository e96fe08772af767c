"""Whether a server is set up to keep jobs safe."""

from collections.abc import Iterator

import msgspec

from duetime._model.errors import DuetimeError
from duetime._model.records import Check, CheckStatus
from duetime._model.stats import TRIMMING_FIX, Totals
from duetime._store.commands import Command
from duetime._store.delivery import Forbidden, OlderFormat, acl_rule
from duetime._store.eviction import EVICTION_FIX, evicting_policy, never_evicts, parse_info
from duetime._store.library import Access
from duetime._store.requests import Operation, server_command
from duetime._store.stats import read_totals
from duetime._store.stored import Fault
from duetime._store.target import Target

_OK, _WARNING, _ERROR = CheckStatus.OK, CheckStatus.WARNING, CheckStatus.ERROR
_NEARLY_FULL = 0.9

# All that the Lua calls, and what workers send themselves.
SERVER_COMMANDS = """
    APPEND BZPOPMIN EXISTS GET GETRANGE HDEL HEXISTS HGET HGETALL HINCRBY HKEYS HLEN HMGET
    HRANDFIELD HSCAN HSET HSTRLEN LINDEX LPOP LRANGE RENAME RPOP RPUSH SADD SCARD SDIFF SETRANGE
    SINTER SISMEMBER SMEMBERS SMISMEMBER SPOP SRANDMEMBER SREM SSCAN TIME UNLINK XADD XDEL XLEN
    XRANGE XREVRANGE XTRIM ZADD ZCARD ZCOUNT ZINCRBY ZLEXCOUNT ZMSCORE ZRANDMEMBER ZRANGE
    ZRANGEBYLEX ZRANGEBYSCORE ZREM ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANGEBYLEX ZREVRANGEBYSCORE
    ZSCAN ZSCORE
""".split()  # noqa: SIM905


class _Denied(msgspec.Struct):
    names: list[str]


class _Faults(msgspec.Struct):
    count: int
    faults: list[Fault]


_FIND_DENIED = Command[_Denied]("find_denied", Access.READ, _Denied)
_READ_FAULTS = Command[_Faults]("read_faults", Access.READ, _Faults)


def read_info() -> Operation[dict[str, str]]:
    """It is empty if this user may not ask."""
    try:
        return parse_info((yield server_command("INFO")))
    except Forbidden:
        return {}


def check_permissions(target: Target) -> Operation[None]:
    """A script cannot roll back, so none should meet a refusal halfway."""
    if denied := (yield from _FIND_DENIED({"names": SERVER_COMMANDS})).names:
        names = ", ".join(denied)
        raise Forbidden(
            f"This user lacks the permission for {names}. Allow more: {acl_rule(target)}"
        )


def examine(target: Target) -> Operation[list[Check]]:
    info, of_data = (yield from read_info()), list[Check]()
    permissions = Check("permissions", _OK, "this user may run all that duetime needs")
    try:
        yield from check_permissions(target)
        of_data = [*_faults((yield from _READ_FAULTS({}))), *_trimming((yield from read_totals()))]
    except OlderFormat as error:
        of_data = [Check("format", _WARNING, str(error))]
    except Forbidden as error:
        permissions = Check("permissions", _ERROR, str(error), f"Run {acl_rule(target)}.")
    except DuetimeError as error:
        permissions = Check("permissions", _ERROR, str(error))
    if info:
        of_server = [_version(info), _persistence(info), *_memory(info, target), permissions]
    else:
        of_server = [permissions, *map(_unknown, ("version", "persistence", "eviction"))]
    return [*of_server, _replication(info, target), *of_data]


def _unknown(name: str) -> Check:
    advice = "Allow the user +info, or check it with the server's provider."
    return Check(name, CheckStatus.UNKNOWN, "INFO is denied", advice)


def _faults(found: _Faults) -> Iterator[Check]:
    if found.count:
        yield Check(
            "faults",
            _ERROR,
            f"{found.count} set aside after a script error: {'; '.join(map(str, found.faults))}",
            "Workers try each again. If it lasts, check that nothing else writes to duetime's "
            "keys, and report it.",
        )


def _trimming(totals: Totals) -> Iterator[Check]:
    for each in totals.trimmed_lately():
        yield Check("retention", _WARNING, str(each), TRIMMING_FIX)


def _version(info: dict[str, str]) -> Check:
    if "valkey_version" in info:
        return Check("version", _OK, f"Valkey {info['valkey_version']}")
    version = info.get("redis_version", "0")
    if int(version.partition(".")[0]) >= 7:
        return Check("version", _OK, f"Redis {version}")
    return Check(
        "version", _ERROR, f"Redis {version} is too old", "Upgrade to Redis 7.0 or Valkey."
    )


def _persistence(info: dict[str, str]) -> Check:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return Check(
            "persistence",
            _ERROR,
            "the last write to disk failed",
            "Free disk space, and read the server's log.",
        )
    if info.get("aof_enabled") == "1":
        return Check("persistence", _OK, "it keeps an append-only file")
    return Check(
        "persistence",
        _WARNING,
        "a restart loses the jobs since the last snapshot",
        "Set appendonly to yes.",
    )


def _memory(info: dict[str, str], target: Target) -> Iterator[Check]:
    if policy := evicting_policy(info):
        status = _WARNING if target.options.allow_eviction else _ERROR
        yield Check("eviction", status, f"{policy} may evict jobs", f"{EVICTION_FIX}.")
    elif never_evicts(info):
        yield Check("eviction", _OK, "it never evicts jobs")
    else:
        advice = "Check with the server's provider that eviction is off."
        yield Check("eviction", CheckStatus.UNKNOWN, "it does not say whether it evicts", advice)
    used, cap = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if cap and used > cap * _NEARLY_FULL:
        yield Check(
            "memory",
            _WARNING,
            f"{used / cap:.0%} of maxmemory is in use",
            "Raise maxmemory, or run more workers.",
        )


def _without_wait(target: Target) -> Check:
    if target.replicas.wanted:
        finding = "WAIT is not allowed, so every enqueue is refused"
        return Check("replication", _ERROR, finding, "Allow WAIT, or leave out replicas=.")
    finding = "WAIT is not allowed, so a failover can lose the jobs that were just accepted"
    return Check("replication", _WARNING, finding, "Allow WAIT, if the provider can.")


def _replication(info: dict[str, str], target: Target) -> Check:
    if not target.replicas.can_wait:
        return _without_wait(target)
    if not info:
        return _unknown("replication")
    count, wanted = int(info.get("connected_slaves", 0)), target.replicas.count() or 0
    if info.get("role") != "master":
        return Check(
            "replication",
            _ERROR,
            "this server is a replica",
            "Give the primary's URL, or a redis+sentinel:// one.",
        )
    if count < wanted and target.replicas.wanted:
        return Check(
            "replication",
            _ERROR,
            f"enqueue waits for {wanted} replicas, and {count} are connected",
            "Connect more replicas, or lower App(replicas=...).",
        )
    if target.is_replicated and not count:
        finding = "no replica is connected, so each job has one copy and there is no failover"
        return Check("replication", _WARNING, finding, "Start a replica of this primary.")
    if count and not wanted:
        return Check(
            "replication",
            _WARNING,
            "a failover can lose the jobs that were just accepted",
            "Use App(replicas=1), or a URL of the sentinels or the cluster with no replicas=.",
        )
    return Check(
        "replication",
        _OK,
        f"enqueue waits for {wanted} of {count} replicas"
        if count
        else "there are no replicas, so no failover",
    )
