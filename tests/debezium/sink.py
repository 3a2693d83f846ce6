"""Runs Debezium's PostgreSQL connector and posts each record's value to /v1/debezium.

Usage: L1W_URL=... L1W_API_KEY=... python sink.py '{"database.hostname": "127.0.0.1", ...}'
"""

import json
import os
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from pydbzengine import DebeziumJsonEngine

PROPERTIES = {
    "name": "l1w",
    "topic.prefix": "l1w",
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "plugin.name": "pgoutput",
    "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
}


class Sink:
    def __init__(self, url: str, key: str) -> None:
        self.url = urlsplit(url.rstrip("/") + "/v1/debezium")
        self.headers = {
            "Authorization": f"Bearer {key}",
            "Content-Type": "application/json",
        }

    def post(self, body: bytes) -> None:
        connect = HTTPSConnection if self.url.scheme == "https" else HTTPConnection
        connection = connect(self.url.netloc, timeout=60)
        try:
            connection.request("POST", self.url.path, body, self.headers)
            answer = connection.getresponse()
            text = answer.read().decode(errors="replace")
        finally:
            connection.close()
        if not 200 <= answer.status < 300:
            raise HTTPException(f"{answer.status} {text}")

    def handleJsonBatch(self, records: list[Any]) -> None:
        try:
            for record in records:
                value = record.value()
                self.post(b"" if value is None else str(value).encode())
        except (HTTPException, OSError) as error:
            print(f"sink: {error}", file=sys.stderr, flush=True)
            # This is one of Java's threads, where sys.exit would not end the process.
            os._exit(1)


def main() -> None:
    sink: Any = Sink(os.environ["L1W_URL"], os.environ["L1W_API_KEY"])
    DebeziumJsonEngine(PROPERTIES | json.loads(sys.argv[1]), sink).run()
    sys.exit("sink: the engine stopped")


if __name__ == "__main__":
    main()
