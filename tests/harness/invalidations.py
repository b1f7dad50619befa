"""Every way to end an entry."""

# Each takes an agent and a key whose entry has the tag "t". Those that write, write "new".
KEY_INVALIDATIONS = {
    "delete": lambda agent, key: agent.delete(key),
    "delete_many": lambda agent, key: agent.delete_many(["another", key]),
    "set": lambda agent, key: agent.set(key, "new"),
    "set_many": lambda agent, key: agent.set_many({"another": 1, key: "new"}),
}
INVALIDATIONS = KEY_INVALIDATIONS | {
    "invalidate_tags": lambda agent, _: agent.invalidate_tags("another", "t"),
    "clear": lambda agent, _: agent.clear(),
}
# These leave a stale value.
SOFT_INVALIDATIONS = {
    "expire": lambda agent, key: agent.expire(key),
    "expire_tags": lambda agent, _: agent.expire_tags("another", "t"),
}
