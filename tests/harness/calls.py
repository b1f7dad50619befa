"""The calls and fetchers that are running in an agent."""

from harness.lines import dump, option_fields, pair_fields

_REPLIES_IN_A_WAIT = 100


class AgentError(Exception):
    """A call ended in an error. It reads `Kind: message`."""

    def __init__(self, line):
        self.kind, self.message, self.line = line["kind"], line["message"], line
        super().__init__(f"{self.kind}: {self.message}")


class Call:
    """A command, with the replies and the fetchers that it has had so far."""

    def __init__(self, process, call_id, expected, origin):
        self.id, self.origin = call_id, origin
        self.replies, self.fetchers = [], []
        self._process, self._expected = process, expected

    def is_done(self):
        return len(self.replies) == self._expected

    def wait(self, count=None):
        """Wait for `count` replies, or for all, and return those that have come."""
        count = count or self._expected
        # A call is hung when its replies stop, not when a busy machine makes them slow.
        while len(self.replies) < count:
            goal = min(count, len(self.replies) + _REPLIES_IN_A_WAIT)
            self._process.wait_until(
                lambda goal=goal: len(self.replies) >= goal,
                lambda: f"reply {len(self.replies) + 1} of {count}; fetchers: {self.fetchers[:5]}",
            )
        return list(self.replies)

    def fetcher(self, index=0):
        """Wait for this command's fetcher to start."""
        self._process.wait_until(
            lambda: len(self.fetchers) > index,
            lambda: f"fetcher {index} started; replies: {self.replies[:5]}",
        )
        return self.fetchers[index]

    def reply(self):
        (reply,) = self.wait()
        return _checked(reply)

    def value(self):
        return self.reply().value()

    def values(self):
        return [_checked(reply).value() for reply in self.wait()]

    def errors(self):
        replies = self.wait()
        assert all(reply.verb == "error" for reply in replies), replies[:5]
        return [AgentError(reply) for reply in replies]

    def error(self):
        (error,) = self.errors()
        return error

    def cancel(self):
        self._process.tell("cancel", {"call": self.id})


class Fetcher:
    """A fetcher that has started, and waits for the test to play the origin."""

    def __init__(self, process, line):
        self.id, self.keys = line["fetch"], line.all("key")
        self.key = self.keys[0]
        self.remaining = int(line["remaining"]) / 1000
        self.previous = line.value("previous")
        self.cancelled = self._finished = False
        self._process = process

    def __repr__(self):
        return f"<fetcher of {self.keys[:5]} in {self._process.kind}>"

    def is_running(self):
        return not (self.cancelled or self._finished)

    def finish(self, value, *, private=False, **options):
        self._end({"value": dump(value), "private": private, **option_fields(options)})

    def finish_many(self, values, **options):
        self._end(pair_fields(values) | option_fields(options))

    def fail(self, message, *, final=False):
        self._end({"fail": message, "final": final})

    def wait_cancelled(self):
        self._process.wait_until(lambda: self.cancelled, lambda: f"{self} was cancelled")

    def _end(self, fields):
        self._finished = True
        self._process.tell("finish", {"fetch": self.id, **fields})


def _checked(reply):
    if reply.verb == "error":
        raise AgentError(reply)
    return reply
