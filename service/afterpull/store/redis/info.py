"""What a server says of itself. It comes from INFO, since managed services block CONFIG."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

FLAG = "--accept-data-loss"


@dataclass(frozen=True)
class Info:
    fields: Mapping[str, str]

    @classmethod
    def parse(cls, text: bytes) -> "Info":
        lines = text.decode(errors="replace").splitlines()
        return cls(dict(line.split(":", 1) for line in lines if ":" in line))

    @cached_property
    def process(self) -> bytes:
        return self.fields.get("run_id", "").encode()

    @property
    def mode(self) -> str | None:
        """standalone, cluster or sentinel."""
        if self.fields.get("cluster_enabled") == "1":
            return "cluster"
        return self.fields.get("redis_mode") or self.fields.get("server_mode")

    @property
    def is_replica(self) -> bool:
        return self.fields.get("role") == "slave"

    @property
    def history(self) -> str:
        """Names the stream of writes. A promoted replica starts a new one."""
        return self.fields.get("master_replid", "")

    @property
    def earlier_history(self) -> str:
        return self.fields.get("master_replid2", "")

    @property
    def online_replicas(self) -> int:
        return sum(name.startswith("slave") and "state=online" in value for name, value in self.fields.items())

    @property
    def is_replicated(self) -> bool:
        """It has a replica, or had one or was one within `repl-backlog-ttl`, which is an hour by default."""
        return self.fields.get("repl_backlog_active") == "1" or self.fields.get("connected_slaves", "0") != "0"

    @property
    def has_had_replicas(self) -> bool:
        return self.is_replicated and any(self.fields.get(it, "0") != "0" for it in ("sync_full", "sync_partial_ok"))

    @cached_property
    def risks(self) -> list[str]:
        """The ways in which its settings lose data, each with its remedy."""
        if not self.fields:
            return ["Redis does not answer INFO, so its settings cannot be checked. Give the user +info."]
        risks = []
        if (policy := self.fields.get("maxmemory_policy", "")).startswith("allkeys"):
            risks.append(
                f"Redis may evict afterpull's data, because its maxmemory-policy is {policy}. "
                "Run `redis-cli CONFIG SET maxmemory-policy noeviction` against it, and keep that in its configuration."
            )
        if self.fields.get("aof_enabled") == "0" and not self.is_replicated:
            risks.append(
                "Redis has neither an append-only file nor a replica, so a restart loses data. "
                "Run `redis-cli CONFIG SET appendonly yes` against it, and keep that in its configuration."
            )
        return risks
