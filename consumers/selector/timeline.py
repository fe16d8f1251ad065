"""A run's timeline, about a row a second. A long run's rows are merged in pairs, so that it stays small."""

from typing import Any

from flesim.consumers.selector.totals import Totals, add_to, latency_bins, latency_quantile, sums
from flesim.stream.delivery.protocol import Beat

Row = dict[str, Any]

MOST_ROWS = 2000
PEAKS = ("latency_p50_s", "latency_p99_s", "latency_max_s", "buffer_bytes", "buffer_fill", "lag_s")
"""These describe a row's interval, and a merged row has the larger. The other keys are sums since the start."""


class Timeline:
    def __init__(self, rows: list[Row], elapsed_s: float, buffer_bytes: float) -> None:
        """A resumed run takes up its clock at its last outcome, and forgets any later rows."""
        self.rows = [row for row in rows if row["elapsed_s"] <= elapsed_s]
        self._buffer_bytes = buffer_bytes
        self._bins, self._peaks = sums(), sums()

    def note(self, beat: Beat) -> None:
        add_to(self._bins, latency_bins(beat.latencies_s))
        seen = {"latency": max(beat.latencies_s, default=0.0), "buffer": beat.buffer_bytes, "lag": beat.lag_s}
        for name, value in seen.items():
            self._peaks[name] = max(self._peaks[name], value)

    def is_due(self, elapsed_s: float) -> bool:
        last_s = self.rows[-1]["elapsed_s"] if self.rows else 0.0
        return bool(elapsed_s - last_s >= max(0.95, elapsed_s / MOST_ROWS))

    def add(self, elapsed_s: float, totals: Totals, workers: int) -> None:
        self.rows.append(
            {
                "elapsed_s": elapsed_s,
                **{fate: totals.collisions[fate] for fate in ("offered", "processed", "dropped")},
                "events_kept": totals.events["kept"],
                "cpu_s": {role: totals.cpu_s[role] for role in ("produce", "work", "select")},
                "latency_p50_s": latency_quantile(self._bins, 0.5),
                "latency_p99_s": latency_quantile(self._bins, 0.99),
                "latency_max_s": self._peaks["latency"] if self._bins else None,
                "buffer_bytes": self._peaks["buffer"],
                "buffer_fill": self._peaks["buffer"] / self._buffer_bytes,
                "lag_s": self._peaks["lag"],
                "workers": workers,
            }
        )
        self._bins, self._peaks = sums(), sums()
        if len(self.rows) == MOST_ROWS:
            self.rows = [_merged(*pair) for pair in zip(self.rows[::2], self.rows[1::2], strict=True)]


def _merged(earlier: Row, later: Row) -> Row:
    return later | {
        key: max((row[key] for row in (earlier, later) if row[key] is not None), default=None) for key in PEAKS
    }
