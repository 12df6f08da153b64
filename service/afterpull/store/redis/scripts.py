"""The Lua scripts."""

import hashlib
from importlib.resources import files

from .servers import Command


class Script:
    def __init__(self, *names: str) -> None:
        self.source = b"".join((files(__package__) / f"{name}.lua").read_bytes() for name in names)
        self.digest = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()


READ, COMMIT, RAISE = Script("cells", "read"), Script("cells", "commit"), Script("raise")

# Leaves nothing behind. It begins with a deletion, after which a full Redis lets a script write.
_WRITE_NOTHING = "redis.call('UNLINK', KEYS[1]) redis.call('SET', KEYS[1], '') redis.call('UNLINK', KEYS[1])"


def wait_for_replicas(spare_key: str, replicas: int, seconds: float) -> tuple[Command, Command]:
    """The last reply is the number of replicas that have all that the master had done until then.

    WAIT covers only its own connection's writes, and an answer may rest on another's. So a write goes first.
    """
    return ("EVAL", _WRITE_NOTHING, 1, spare_key), ("WAIT", replicas, max(round(seconds * 1000), 1))
