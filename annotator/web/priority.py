"""Middleware that briefly delays reads while another user's write is in progress.

A write acquires the GIL and the database some thirty times, and would otherwise queue behind other
users' frame requests each time.
"""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from annotator.storage.records import Account

MAX_READ_DELAY_SECONDS = 0.02
WRITE_PRIORITY_SECONDS = 0.08  # a write that takes longer is waiting for a model or an upload
_READ_ONLY_POST_SUFFIXES = ("/prepare", "/preview", "/find")


class WritePriorityMiddleware:
    """Holds a GET until other accounts' writes end, for at most `MAX_READ_DELAY_SECONDS`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        # Each write in progress: the event that ends its priority, and its account.
        self._active_writes: dict[asyncio.Event, Account | None] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection, whose account `SecurityMiddleware` has set."""
        if scope["type"] != "http" or scope["path"].endswith(_READ_ONLY_POST_SUFFIXES):
            return await self._app(scope, receive, send)
        account = scope["state"]["account"]
        if scope["method"] == "GET":
            await self._wait_for_other_writes(account)
            return await self._app(scope, receive, send)
        priority_ended = asyncio.Event()
        self._active_writes[priority_ended] = account
        timer = asyncio.get_running_loop().call_later(WRITE_PRIORITY_SECONDS, priority_ended.set)
        try:
            return await self._app(scope, receive, send)
        finally:
            timer.cancel()
            priority_ended.set()
            del self._active_writes[priority_ended]

    async def _wait_for_other_writes(self, account: Account | None) -> None:
        events = [event for event, writer in self._active_writes.items() if writer != account]
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_READ_DELAY_SECONDS):
                for event in events:
                    await event.wait()
