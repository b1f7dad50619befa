"""A real cluster of three shards, each with a replica."""

from contextlib import AbstractContextManager, ExitStack
from itertools import combinations

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from harness.ports import HOST
from harness.server import Server
from harness.waiting import eventually

SHARDS = 3


class Cluster(AbstractContextManager):
    """Its servers do not notice a `kill` until `fail_over`."""

    def __init__(self, *config, tls=None):
        self._tls = tls
        self._config = [
            "cluster-enabled yes",
            "cluster-replica-validity-factor 0",
            *(["tls-cluster yes"] if tls else []),
            *config,
        ]

    def __enter__(self):
        with ExitStack() as stack:
            self.servers = [
                stack.enter_context(Server(*self._config, tls=self._tls)) for _ in range(2 * SHARDS)
            ]
            self._form()
            self._stack = stack.pop_all()
        self._live = list(self.servers)
        seeds = ",".join(server.address for server in self.servers[:SHARDS])
        self.url = (
            f"rediss+cluster://{seeds}?{self._tls.query()}"
            if self._tls
            else f"redis+cluster://{seeds}"
        )
        return self

    def __exit__(self, *_):
        self._stack.close()

    def primaries(self):
        return [server for server in self._live if server.is_primary()]

    def primary_of(self, key):
        slot = key_slot(key.encode())
        for first, last, (_, port, *_), *_ in self._live[0].run("CLUSTER", "SLOTS"):
            if first <= slot <= last:
                return next(server for server in self.servers if server.port == port)
        raise LookupError(f"no server has slot {slot}")

    def replica_of(self, primary):
        port = primary.client.info("replication")["slave0"]["port"]
        return next(server for server in self.servers if server.port == port)

    def kill(self, primary):
        self._live.remove(primary)
        self._set_node_timeout(3_600_000)
        primary.kill()

    def fail_over(self):
        """Have the servers notice the dead, and return once each knows a live primary for every slot."""
        self._set_node_timeout(2000)
        live = {server.port for server in self._live}

        def is_whole(server):
            owners = {owner[1] for _, _, owner, *_ in server.run("CLUSTER", "SLOTS")}
            return owners <= live and b"cluster_state:ok" in server.run("CLUSTER", "INFO")

        eventually(lambda: all(map(is_whole, self._live)))

    def start_moving(self, key):
        """Move the keys of a key's slot to another shard; return the function that ends the move.

        In between, the old shard still owns the slot and redirects with ASK.
        """
        slot = key_slot(key.encode())
        source = self.primary_of(key)
        others = [server for server in self.primaries() if server is not source]
        target = others[0]
        target.run("CLUSTER", "SETSLOT", slot, "IMPORTING", _node_id(source))
        source.run("CLUSTER", "SETSLOT", slot, "MIGRATING", _node_id(target))
        while keys := source.run("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.run("MIGRATE", HOST, target.port, "", 0, 5000, "KEYS", *keys)

        def finish():
            for server in [target, source, *others[1:]]:
                server.run("CLUSTER", "SETSLOT", slot, "NODE", _node_id(target))

        return finish

    def _set_node_timeout(self, milliseconds):
        for server in self._live:
            server.client.config_set("cluster-node-timeout", milliseconds)

    def _form(self):
        primaries, replicas = self.servers[:SHARDS], self.servers[SHARDS:]
        for epoch, server in enumerate(self.servers, start=1):
            server.run("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        for shard, primary in enumerate(primaries):
            first, end = (REDIS_CLUSTER_HASH_SLOTS * n // SHARDS for n in (shard, shard + 1))
            primary.run("CLUSTER", "ADDSLOTS", *range(first, end))
        for one, other in combinations(self.servers, 2):
            one.run("CLUSTER", "MEET", HOST, other.port)
        for primary, replica in zip(primaries, replicas, strict=True):
            _replicate(primary, replica)

        def is_formed(server):
            knows_replicas = server.run("CLUSTER", "NODES").count(b"slave") == SHARDS
            return knows_replicas and b"cluster_state:ok" in server.run("CLUSTER", "INFO")

        eventually(lambda: all(map(is_formed, self.servers)))
        eventually(lambda: all(replica.is_synced_replica() for replica in replicas))


def _node_id(server):
    return server.run("CLUSTER", "MYID")


def _replicate(primary, replica):
    eventually(lambda: _node_id(primary) in replica.run("CLUSTER", "NODES"))
    replica.run("CLUSTER", "REPLICATE", _node_id(primary))
