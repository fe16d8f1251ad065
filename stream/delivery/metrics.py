"""A role's /metrics. Values are read from the role when Prometheus asks, so they cost nothing in between."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from flesim.stream.delivery.protocol import Beat
from flesim.stream.delivery.sockets import cannot_listen

PREFIX = "flesim_"
SECONDS_BUCKETS = [round(step * 10.0**decade, 7) for decade in range(-4, 2) for step in (1, 1.5, 2, 3, 4, 5, 7)] + [100]
"""No bucket is wider than half its lower edge, which bounds the error of a quantile made from them."""


@dataclass(frozen=True, eq=False)
class _Collector:
    collect: Callable[[], Iterable[Metric]]


class Metrics:
    """Listens at once, so that a port in use is found before the role compiles anything."""

    def __init__(self, role: str, host: str, port: int) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.host = host
        self.ready = False
        self.busy_s = 0.0
        self._cpu_start: float | None = None
        self._taken = (0.0, 0.0)
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self.gauge("ready", "1 while the role is in touch with its run.", lambda: self.ready)
        self.counters("cpu_seconds", "CPU time since warm-up.", "role", lambda: {role: self.cpu_s})
        self.counters("busy_seconds", "Wall time spent working.", "role", lambda: {role: self.busy_s})
        try:
            self._server, _ = prometheus.start_http_server(port, host, self._registry)
        except OSError as error:
            raise cannot_listen(host, port, "the metrics (--metrics-port)", error) from None
        self.port = self._server.server_port

    @property
    def cpu_s(self) -> float:
        return 0.0 if self._cpu_start is None else time.process_time() - self._cpu_start

    def end_warm_up(self) -> None:
        self._cpu_start, self._taken = time.process_time(), (0.0, self.busy_s)

    def beat(self, **own: Any) -> Beat:
        """With the time spent since the last one."""
        before, self._taken = self._taken, (self.cpu_s, self.busy_s)
        return Beat(cpu_s=self._taken[0] - before[0], busy_s=self._taken[1] - before[1], **own)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def gauge(self, name: str, help: str, read: Callable[[], float]) -> None:
        self.collector(lambda: [GaugeMetricFamily(PREFIX + name, help, float(read()))])

    def counter(self, name: str, help: str, read: Callable[[], float]) -> None:
        self.collector(lambda: [CounterMetricFamily(PREFIX + name, help, read())])

    def counters(self, name: str, help: str, label: str, read: Callable[[], Mapping[str, float]]) -> None:
        self.collector(lambda: [family(name, help, [label], (((key,), value) for key, value in read().items()))])

    def histogram(self, name: str, help: str, labels: Sequence[str] = ()) -> prometheus.Histogram:
        return prometheus.Histogram(PREFIX + name, help, labels, buckets=SECONDS_BUCKETS, registry=self._registry)

    def collector(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._registry.register(_Collector(collect))


def family(name: str, help: str, labels: Sequence[str], values: Iterable[tuple[Sequence[str], float]]) -> Metric:
    counters = CounterMetricFamily(PREFIX + name, help, labels=labels)
    for key, value in values:
        counters.add_metric(key, value)
    return counters
