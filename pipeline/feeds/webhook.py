"""HTTP intake. A request is answered only once its events are on disk."""

import asyncio
import hmac
import ipaddress
import logging
import os
import sqlite3
import threading
from pathlib import Path
from typing import Any

import orjson
from aiohttp import web

from crowdsift.pipeline.feeds.protocol import Polled
from crowdsift.pipeline.readers import ReadOptions
from crowdsift.pipeline.readers.label_studio import decode_label_studio_webhook
from crowdsift.pipeline.readers.options import Note
from crowdsift.schemas.errors import InputError
from crowdsift.schemas.limits import MAX_RECORD_BYTES
from crowdsift.schemas.messages import decode_json_lines
from crowdsift.schemas.rejection import shorten

TOKEN_VARIABLE = "CROWDSIFT_TOKEN"
_POLL_BYTES = 8 * 2**20
_SOURCE = "webhook"


class Webhook:
    name = _SOURCE

    def __init__(self, host: str, port: int, inbox: Path, options: ReadOptions, note: Note) -> None:
        self._token = os.environ.get(TOKEN_VARIABLE, "")
        if not self._token and not _is_loopback(host):
            raise InputError(f"listening on {host} needs a token in the variable {TOKEN_VARIABLE}")
        self._address, self._path, self._options, self._note = (host, port), inbox, options, note
        self._last, self._line = 0, 1
        self._queued: list[tuple[bytes, asyncio.Future[None]]] = []

    def open(self, position: Any) -> None:
        self._last, self._line = position or (0, 1)
        self._reader, self._writer = _connect(self._path), _connect(self._path)
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._start())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def poll(self) -> Polled:
        bodies, size = [], 0
        rows = self._reader.execute("SELECT id, lines FROM inbox WHERE id > ?", [self._last])
        for self._last, lines in rows:
            bodies.append(lines)
            if (size := size + len(lines)) > _POLL_BYTES:
                break
        rows.close()
        if not bodies:
            return Polled()
        block, options = b"".join(bodies), self._options
        checked = decode_json_lines(block, _SOURCE, self._line, options.spelling, options.columns)
        self._line += block.count(b"\n")
        return Polled([(_SOURCE, checked)], behind=size > _POLL_BYTES)

    def position(self) -> Any:
        return [self._last, self._line]

    def acknowledge(self) -> None:
        self._loop.call_soon_threadsafe(self._discard, self._last)

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reader.close()
        self._writer.close()

    async def _start(self) -> None:
        logging.getLogger("aiohttp.server").disabled = True
        application = web.Application(client_max_size=MAX_RECORD_BYTES)
        application.router.add_post("/{path:.*}", self._receive)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, *self._address).start()
        except OSError as error:
            host, port = self._address
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        host, port = self._runner.addresses[0][:2]
        self._note(f"listening on http://{host}:{port}/")

    async def _receive(self, request: web.Request) -> web.Response:
        if self._token:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                raise web.HTTPUnauthorized(text="send the header Authorization: Bearer TOKEN\n")
        elif "Origin" in request.headers:
            # Otherwise any page that the user visits could post answers to their loopback address.
            raise web.HTTPForbidden(text=f"requests from web pages need {TOKEN_VARIABLE}\n")
        lines, fault = _as_lines(await request.read())
        if lines:
            stored = self._loop.create_future()
            if not self._queued:
                self._loop.call_soon(self._store)
            self._queued.append((lines, stored))
            await stored
        if fault:
            return web.json_response({"error": fault}, status=400)
        return web.json_response({"stored": lines.count(b"\n")})

    def _store(self) -> None:
        """Requests that arrive together share one write to the disk."""
        queued, self._queued = self._queued, []
        lines, failure = b"".join(lines for lines, _ in queued), None
        try:
            with self._writer:
                self._writer.execute("INSERT INTO inbox (lines) VALUES (?)", [lines])
        except sqlite3.Error as error:
            failure = web.HTTPServiceUnavailable(text=f"the events could not be stored: {error}\n")
        for _, stored in queued:
            if not stored.done():
                stored.set_exception(failure) if failure else stored.set_result(None)

    def _discard(self, last: int) -> None:
        with self._writer:
            self._writer.execute("DELETE FROM inbox WHERE id <= ?", [last])


def _as_lines(body: bytes) -> tuple[bytes, str | None]:
    """The body's events as JSON Lines, and what is wrong with it, if that is plain at once.

    Label Studio's payloads hold secrets, so only their answers are kept.
    """
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        if b"}\n{" in body.replace(b"\r", b""):
            return body.rstrip() + b"\n", None
        return _for_rejected(body), f"the body is not JSON: {error}"
    try:
        if isinstance(document, dict) and "action" in document and "worker" not in document:
            document = decode_label_studio_webhook(document)
        elif isinstance(document, dict):
            return body.translate(None, b"\r\n") + b"\n", None
        elif not isinstance(document, list):
            return _for_rejected(body), "the body must be an answer event or a list of them"
        return b"".join(orjson.dumps(event) + b"\n" for event in document), None
    except (InputError, orjson.JSONEncodeError) as error:
        return _for_rejected(body), str(error)


def _for_rejected(body: bytes) -> bytes:
    """A line without secrets that no decoder takes for an event."""
    return f"unusable request: {shorten(body)}\n".encode()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    db.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA user_version = 1;
        CREATE TABLE IF NOT EXISTS inbox (id INTEGER PRIMARY KEY AUTOINCREMENT, lines BLOB);
    """)
    return db
