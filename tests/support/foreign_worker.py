"""A worker written from docs/protocol.md alone. It stores each slice's largest table's number of rows.

python foreign_worker.py RUN_FOLDER
"""

import hmac
import json
import math
import os
import sys
import time
import uuid
from pathlib import Path

import msgpack
import pyarrow as pa
import zmq
from zmq.utils import z85

BEAT_S, SILENCE_MS = 0.25, 3000


def dealer(contact, host, port):
    secret = Path(contact["secret_file"]).read_bytes().strip()
    key = {name: z85.encode(hmac.digest(secret, name.encode(), "sha256")) for name in ("password", "client", "server")}
    socket = zmq.Context.instance().socket(zmq.DEALER)
    socket.linger = 0
    if contact["encrypt"]:
        socket.curve_secretkey, socket.curve_publickey = key["client"], zmq.curve_public(key["client"])
        socket.curve_serverkey = zmq.curve_public(key["server"])
    else:
        socket.plain_username, socket.plain_password = b"flesim", key["password"]
    socket.connect(f"tcp://{host or contact['host']}:{port}")
    return socket


def send(socket, kind, *frames, **fields):
    socket.send_multipart([msgpack.packb([2, kind, fields]), *frames])


def receive(socket):
    header, *frames = socket.recv_multipart()
    return *msgpack.unpackb(header)[1:], frames


def frame_of(name, batch):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch, custom_metadata={"table": name})
    return sink.getvalue()


def describe(contact, epoch):
    with dealer(contact, None, contact["port"]) as socket:
        send(socket, "Describe", epoch=epoch)
        return receive(socket)[1]


def process(contact, run, assign, selector):
    """Whether the slice came. One that the selector has taken back may be gone."""
    with dealer(contact, assign["host"], assign["port"]) as producer:
        send(producer, "Fetch", run=run, number=assign["number"])
        if not producer.poll(SILENCE_MS):
            return False
        _, header, frames = receive(producer)
    rows = max(len(pa.ipc.open_stream(frame).read_next_batch()) for frame in frames[: len(header["data"])])
    tallies = describe(contact, assign["epoch"])["tallies"]
    counts = [0] * sum(math.prod(map(len, tally["labels"].values())) for tally in tallies)
    counts[0] = rows
    kept = pa.record_batch({"slice": [header["stream_number"]], "rows": [rows], "epoch": [assign["epoch"]]})
    size = sum(map(len, frames))
    send(
        selector,
        "Result",
        b"".join(count.to_bytes(8, "little") for count in counts),
        frame_of("sizes", kept),
        **{name: header[name] for name in ("number", "collisions")},
        epoch=assign["epoch"],
        events_built=header["collisions"],
        events_kept=0,
        digest=0,
        bytes_offered=size,
        bytes_kept=0,
        bytes_wire=size,
        stage_s={"sizes": 0.0},
        tables=["sizes"],
    )
    return True


def session(contact, name):
    """Whether the run is over."""
    terms, run = describe(contact, 0)["terms"], None
    with dealer(contact, None, contact["port"]) as selector:
        hello = {"process": name, "pid": os.getpid(), "terms": terms, "listen": "127.0.0.1", "metrics_port": 0}
        send(selector, "Hello", role="work", credits=2, **hello)
        next_beat = time.monotonic() + BEAT_S
        while True:
            if run and time.monotonic() > next_beat:
                send(selector, "Beat", cpu_s=0.0, busy_s=0.0)
                next_beat = time.monotonic() + BEAT_S
            match receive(selector)[:2] if selector.poll(50) else None:
                case "Welcome", fields:
                    run = fields["run"]
                case "Assign", fields:
                    if not process(contact, run, fields, selector):
                        return False
                case "Prepare", fields if fields["change"]:
                    send(selector, "Prepared", change=fields["change"], refusal=None)
                case "Refused", fields:
                    sys.exit(fields["reason"])
                case "Rejoin" | "Finished" as kind, _:
                    return kind == "Finished"


if __name__ == "__main__":
    frame_of("sizes", pa.record_batch({"rows": [0]}))  # Arrow's first table is slow, and no beat goes out meanwhile
    found, own_name = json.loads(Path(sys.argv[1], "contact.json").read_text()), uuid.uuid4().hex
    while not session(found, own_name):
        pass
    assert "flesim" not in sys.modules
