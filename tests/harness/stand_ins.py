"""A stand-in for the proxies that hosted services put in front of Redis."""

import asyncio
import threading
from contextlib import AbstractContextManager, suppress
from zlib import crc32

from harness.ports import HOST
from harness.waiting import PATIENCE


class ShardingProxy(AbstractContextManager):
    """Spreads keys over `servers`, and routes a script by its first key with no error.

    Commands in `closes_at` end the connection, as twemproxy does for those it does not know.
    """

    def __init__(self, servers, closes_at=()):
        self._ports = [server.port for server in servers]
        self._closes_at = {name.encode() for name in closes_at}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._listener = self._run(asyncio.start_server(self._serve, HOST, 0))
        self.url = f"redis://{HOST}:{self._listener.sockets[0].getsockname()[1]}"
        return self

    def __exit__(self, *_):
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(PATIENCE)

    async def _serve(self, reader, writer):
        links = []
        with suppress(OSError, ValueError, EOFError, asyncio.CancelledError):
            for port in self._ports:
                links.append(await asyncio.open_connection(HOST, port))
            while True:
                request, words = await _read(reader)
                if words[0] in self._closes_at:
                    break
                key = words[3] if words[0].startswith(b"EVAL") else b"".join(words[1:2])
                replies, requests = links[crc32(key) % len(links)]
                requests.write(request)
                writer.write((await _read(replies))[0])
        for end in writer, *(requests for _, requests in links):
            end.close()

    async def _shut_down(self):
        self._listener.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _read(reader):
    """Read one RESP2 value. Return its bytes, and the strings in it."""
    line = await reader.readuntil(b"\r\n")
    if line.startswith(b"$") and int(line[1:]) >= 0:
        text = await reader.readexactly(int(line[1:]) + 2)
        return line + text, [text[:-2]]
    items = [await _read(reader) for _ in range(int(line[1:]))] if line.startswith(b"*") else []
    return line + b"".join(raw for raw, _ in items), [word for _, some in items for word in some]
