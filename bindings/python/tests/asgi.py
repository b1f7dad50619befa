"""A client of an application in this process, on the test's own loop."""

import asyncio

import httpx
from support import until


class Client:
    def __init__(self, app):
        self.app = app

    async def request(self, path, headers=None, method="GET"):
        transport = httpx.ASGITransport(self.app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
            return await client.request(method, path, headers=headers)

    def get(self, path="/", headers=None, method="GET"):
        return asyncio.run(self.request(path, headers, method))

    def burst(self, gate, is_gathered, headers, path="/"):
        """Send a request for each of `headers`, and open the gate once all have gathered."""

        async def ask():
            responses = asyncio.gather(*(self.request(path, each) for each in headers))
            await until(is_gathered)
            gate.open()
            return await responses

        return asyncio.run(ask())


def is_hit(response):
    return response.headers.get("cache-status", "").startswith("herdgate; hit")
