"""Where the roles listen, and how long they wait for each other."""

from pathlib import Path

from pydantic import Field, field_validator

from flesim.stream.settings import Bytes, Seconds, Section

LOOPBACK = "127.0.0.1"
EVERY_ADDRESS = "0.0.0.0"
DEFAULT_SELECTOR = f"{LOOPBACK}:5550"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or set(host) & set(":/ ") or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{address!r} is not HOST:PORT, such as {DEFAULT_SELECTOR}")
    return checked_host(host), int(port)


def checked_host(host: str) -> str:
    try:
        host.encode("idna")
    except UnicodeError:
        raise ValueError(f"{host!r} is not the name or address of a host") from None
    return host


class NetworkSettings(Section):
    """How one process reaches the others. Each role of a run may have its own."""

    selector: str | None = None
    """The selector's HOST:PORT. By default 127.0.0.1:5550, but a free port under `flesim run`."""
    listen: str | None = None
    """The address on which this role serves data and metrics: loopback by default, 0.0.0.0 for all."""
    metrics_port: int = Field(0, ge=0, le=65535)
    """The port of /metrics, or 0 for a free one. Under `flesim run` it is the selector's."""
    secret_file: Path | None = None
    """Holds the run's secret. The selector makes it if it is missing, and the other roles wait for it."""
    encrypt: bool = False
    """Encrypt every connection with CURVE. All roles of a run must agree."""

    @field_validator("selector")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        if address is not None:
            split_address(address)
        return address

    @field_validator("listen")
    @classmethod
    def _a_host(cls, host: str | None) -> str | None:
        return host and checked_host(host)


class DeliverySettings(Section):
    """Time-outs and limits. These change no decision."""

    credits: int | None = Field(None, ge=1, le=1024)
    """Slices that a worker may have, in batches of up to a third. By default 6; 48 on a GPU; 3 with `extra`."""
    shared_memory: bool = True
    """A worker lets producers on its own Linux machine write slices into its memory. Off, they load the sockets."""
    silence: Seconds = Field(3.0, ge=0.2)
    """A role that is not heard for so long is taken for dead."""
    slice_timeout: Seconds = Field(120.0, gt=0)
    """A slice that takes longer than this counts as having crashed its worker."""
    patience: Seconds = Field(600.0, gt=0)
    """A producer or worker gives up after so long without a selector."""
    max_frame: Bytes = Field(256e6, ge=1e6, le=2e9)
    """The largest table that may travel in a slice or an outcome."""
