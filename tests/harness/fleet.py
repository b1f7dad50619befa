"""Agents that share a namespace."""

import uuid
from contextlib import AbstractContextManager

from harness.agent import Agent
from harness.waiting import eventually


class Fleet(AbstractContextManager):
    """`spares` is a list that keeps idle processes from one fleet for the next."""

    def __init__(self, spares=None):
        self.namespace = uuid.uuid4().hex
        self.agents = []
        self._spares = spares
        self._reusable = []

    def __exit__(self, *_):
        noise = {agent.kind: text for agent in self.agents if (text := agent.stderr())}
        try:
            for agent in self._reusable:
                if not noise and agent.is_idle() and agent.is_open and agent.health()["ok"]:
                    agent.close()
                    agent.forget()
                    self.agents.remove(agent)
                    self._spares.append(agent)
        finally:
            for agent in self.agents:
                agent.kill()
        assert not noise, f"agents wrote to stderr: {noise}"

    def spawn(self, kind, environment=None):
        """An agent with no cache yet."""
        reusable = self._spares is not None and not environment
        spare = next((a for a in self._spares if a.kind == kind), None) if reusable else None
        if spare:
            self._spares.remove(spare)
        agent = spare or Agent(kind, environment)
        self.agents.append(agent)
        if reusable:
            self._reusable.append(agent)
        return agent

    def start(self, kind, redis=None, *, environment=None, **options):
        """An agent whose cache is open. An option that is None keeps the cache's own default.

        The time-outs are long here, so that a loaded machine is not taken for a fault.
        """
        shared = {"redis": redis, "namespace": self.namespace, "redis_timeout": "15s"}
        options = {"codec": "json", "timeout": "5m"} | (shared if redis else {}) | options
        agent = self.spawn(kind, environment)
        agent.open(**{name: value for name, value in options.items() if value is not None})
        return agent

    def connect(self, kind, redis, **options):
        """As `start`, and wait until Redis and the bus are up."""
        agent = self.start(kind, redis, **options)
        if redis:
            agent.wait_until_connected()
        return agent

    def redis_key(self, key):
        return f"herdgate:{self.namespace}:{key}"

    def fetchers(self, key):
        """Every fetcher so far, in any agent, that wanted `key`."""
        return [f for agent in self.agents for f in agent.fetchers if key in f.keys]

    def running(self):
        """The fetchers that run now, in any agent."""
        return [f for agent in self.agents for f in agent.fetchers if f.is_running()]

    def next_fetcher(self, key):
        """Wait until exactly one fetcher of `key` is running in the fleet, and return it."""
        (fetcher,) = eventually(lambda: [f for f in self.fetchers(key) if f.is_running()])
        return fetcher
