"""HTTP load on a loopback port, light enough to share the machine with the service."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple, cast

import httptools

from harness.ports import HOST

# Seconds after which a request is given up.
GIVE_UP = 20
NO_ANSWER = 0


class Answer(NamedTuple):
    """Latency runs from when the request was due, so a client that falls behind hides nothing."""

    due: float
    latency: float
    status: int

    @property
    def is_good(self) -> bool:
        return self.status == 200


class Client:
    """Asks for one path, or those below it, over at most `connections` kept-alive connections."""

    def __init__(self, port: int, path: str, connections: int) -> None:
        self._port = port
        self._path = path
        self._slots = asyncio.Semaphore(connections)
        self._idle: deque[_Connection] = deque()

    async def saturate(self, callers: int, seconds: float) -> float:
        """Ask in a closed loop, and return the good answers a second."""
        began = time.time()

        async def caller() -> int:
            good = 0
            while (now := time.time()) < began + seconds:
                good += (await self.ask(now)).is_good
            return good

        good = await asyncio.gather(*(caller() for _ in range(callers)))
        return sum(good) / (time.time() - began)

    async def at_rate(self, rate: float, began: float, seconds: float) -> list[Answer]:
        """Ask in an open loop: each request leaves when it is due, whatever became of the others."""
        answers = []

        async def ask(due: float) -> None:
            answers.append(await self.ask(due))

        # Only unfinished tasks are kept: a list of all of them would slow the collector down.
        unfinished: set[asyncio.Task[None]] = set()
        for index in range(int(rate * seconds)):
            due = began + index / rate
            while (early := due - time.time()) > 0:
                await asyncio.sleep(max(early, 0.001))
            task = asyncio.create_task(ask(due))
            unfinished.add(task)
            task.add_done_callback(unfinished.discard)
        await asyncio.gather(*unfinished)
        return answers

    async def at_once(self, count: int, due: float) -> list[Answer]:
        await asyncio.sleep(due - time.time())
        return await asyncio.gather(*(self.ask(due) for _ in range(count)))

    async def ask(self, due: float, rest_of_path: str = "") -> Answer:
        request = f"GET {self._path}{rest_of_path} HTTP/1.1\r\nHost: {HOST}:{self._port}\r\n\r\n"
        status = NO_ANSWER
        async with self._slots:
            with suppress(OSError):
                # The server may have closed an idle connection just as we took it.
                while self._idle and status == NO_ANSWER:
                    status = await self._ask_on(self._idle.popleft(), request, due)
                if status == NO_ANSWER and (left := due + GIVE_UP - time.time()) > 0:
                    loop = asyncio.get_running_loop()
                    opening = loop.create_connection(_Connection, HOST, self._port)
                    with suppress(asyncio.TimeoutError):
                        _, connection = await asyncio.wait_for(opening, left)
                        status = await self._ask_on(connection, request, due)
        return Answer(due, time.time() - due, status)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    async def _ask_on(self, connection: "_Connection", request: str, due: float) -> int:
        status = await connection.ask(request.encode(), due + GIVE_UP - time.time())
        if not connection.transport.is_closing():
            self._idle.append(connection)
        return status


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._status: asyncio.Future[int] | None = None

    async def ask(self, request: bytes, patience: float) -> int:
        if self.transport.is_closing():
            return NO_ANSWER
        loop = asyncio.get_running_loop()
        self._status = loop.create_future()
        timer = loop.call_later(patience, self.transport.abort)
        self.transport.write(request)
        try:
            return await self._status
        finally:
            timer.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        self._end(self._parser.get_status_code())
        if not self._parser.should_keep_alive():
            self.transport.close()

    def connection_lost(self, _error: Exception | None) -> None:
        self._end(NO_ANSWER)

    def _end(self, status: int) -> None:
        if self._status and not self._status.done():
            self._status.set_result(status)
