import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from annotator.web import priority


@pytest.mark.parametrize(
    ("reader_name", "write_path", "zeroed_timeout", "expected_delayed"),
    [
        ("bob", "/correct", None, True),
        ("ann", "/correct", None, False),
        ("bob", "/preview", None, False),
        ("bob", "/correct", "MAX_READ_DELAY_SECONDS", False),
        ("bob", "/correct", "WRITE_PRIORITY_SECONDS", False),
    ],
)
def test_get_is_delayed_during_write_by_other_user(
    monkeypatch, reader_name, write_path, zeroed_timeout, expected_delayed
):
    for name in ("MAX_READ_DELAY_SECONDS", "WRITE_PRIORITY_SECONDS"):
        monkeypatch.setattr(priority, name, 0 if name == zeroed_timeout else 60)
    response_order = []

    async def app(scope, *_):
        for _ in range(20 if scope["method"] == "POST" else 0):
            await asyncio.sleep(0)
        response_order.append(scope["method"])

    middleware = priority.WritePriorityMiddleware(app)

    def send_request(method, path, account):
        scope = {"type": "http", "method": method, "path": path, "state": {"account": account}}
        return middleware(scope, None, None)

    async def send_write_and_read():
        await asyncio.gather(
            send_request("POST", write_path, "ann"), send_request("GET", "/shapes", reader_name)
        )

    with ThreadPoolExecutor() as executor:  # Playwright may be running this thread's event loop
        executor.submit(asyncio.run, send_write_and_read()).result()
    assert response_order == (["POST", "GET"] if expected_delayed else ["GET", "POST"])
