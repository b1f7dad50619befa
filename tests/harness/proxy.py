"""A loopback proxy that makes the network to one server misbehave on demand."""

import asyncio
import threading
from contextlib import AbstractContextManager, suppress

from harness.ports import HOST
from harness.waiting import PATIENCE, eventually

REQUESTS, REPLIES = "requests", "replies"


class Proxy(AbstractContextManager):
    """Forwards to `server`, adding `delay` seconds each way. Clients connect to `url`."""

    def __init__(self, server, delay=0):
        self.delay = delay
        self._target = server.port
        # Everything below is changed only on the proxy's own thread.
        self._links = set()
        self._holds = _nothing
        self._drops = _nothing
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._listener = self._run(asyncio.start_server(self._serve, HOST, 0, backlog=1024))
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        return self

    def __exit__(self, *_):
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def hold(self, direction, beginning_at=""):
        """Hold the "requests" or the "replies" of commands until `heal`. The bus still flows.

        What comes before `beginning_at` passes, such as a load of the ledger that a call waits for.
        """

        def holds(link, way):
            has_begun = beginning_at.encode() in link.held[way]
            return way == direction and has_begun and not link.subscribes

        self._set_rules(holds=holds)

    def hold_bus(self):
        """Hold the bus's messages until `heal`. Commands still flow."""
        self._set_rules(holds=lambda link, way: link.subscribes and way == REPLIES)

    def black_hole(self):
        """Drop all traffic without closing anything. A connection that lost bytes stays dead."""
        self._set_rules(drops=lambda *_: True)

    def cut_subscribers(self):
        """Black-hole only the connections that subscribe, now or later."""
        self._set_rules(drops=lambda link, _: link.subscribes)

    def heal(self):
        """Deliver what is held, and stop interfering."""
        self._set_rules()

    def disconnect(self):
        """Close the connections that send commands, losing what is held."""

        async def close():
            for link in self._links:
                if not link.subscribes:
                    link.close()

        self._run(close())

    def wait_until_holding(self, text):
        """Return once bytes that contain `text` are being held."""

        async def check():
            held = [bytes(held) for link in self._links for held in link.held.values()]
            assert any(text.encode() in some for some in held), held
            return True

        eventually(lambda: self._run(check()), ignoring=AssertionError)

    def wait_until_subscribers_lose_bytes(self):
        async def have_all_lost():
            return all(link.dead for link in self._links if link.subscribes)

        eventually(lambda: self._run(have_all_lost()))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    def _set_rules(self, holds=None, drops=None):
        async def apply():
            self._holds, self._drops = holds or _nothing, drops or _nothing
            for link in self._links:
                self._deliver(link, REQUESTS)
                self._deliver(link, REPLIES)

        self._run(apply())

    async def _serve(self, client_reader, client_writer):
        try:
            server_reader, server_writer = await asyncio.open_connection(HOST, self._target)
        except OSError:
            client_writer.close()
            return
        link = _Link(server_writer, client_writer)
        self._links.add(link)
        await asyncio.gather(
            self._pump(link, REQUESTS, client_reader), self._pump(link, REPLIES, server_reader)
        )
        self._links.remove(link)

    async def _pump(self, link, way, reader):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                link.subscribes |= way == REQUESTS and b"\r\nSUBSCRIBE\r\n" in data.upper()
                if self.delay:
                    self._loop.call_later(self.delay, self._arrive, link, way, data)
                else:
                    self._arrive(link, way, data)
        await asyncio.sleep(self.delay)
        link.close()

    def _arrive(self, link, way, data):
        link.dead |= self._drops(link, way)
        if not link.dead:
            link.held[way] += data
            self._deliver(link, way)

    def _deliver(self, link, way):
        if not (self._holds(link, way) or link.writers[way].is_closing()):
            link.writers[way].write(bytes(link.held[way]))
            link.held[way].clear()

    async def _shut_down(self):
        self._listener.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for link in self._links:
                link.close()
            await asyncio.wait(tasks, timeout=0.01)


class _Link:
    """One client's connection, and ours to the server on its behalf."""

    def __init__(self, to_server, to_client):
        self.writers = {REQUESTS: to_server, REPLIES: to_client}
        self.held = {REQUESTS: bytearray(), REPLIES: bytearray()}
        self.subscribes = False
        self.dead = False

    def close(self):
        for writer in self.writers.values():
            writer.close()


def _nothing(*_):
    return False
