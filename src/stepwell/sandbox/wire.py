"""Messages between processes. They are JSON, so reading one runs nothing."""

import json
from multiprocessing.connection import Connection
from typing import Any

MAX_MESSAGE_BYTES = 32 * 2**20


def send(connection: Connection, message: Any) -> None:
    connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection, limit: int | None = MAX_MESSAGE_BYTES) -> Any:
    return json.loads(connection.recv_bytes(limit))
