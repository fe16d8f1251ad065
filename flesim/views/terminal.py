"""A run in the terminal and the log: its live view, its plain lines and its summary."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from flesim.consumers.selector.status import LAG_WORTH_TELLING_S, EpochFlow, Flow, NoStatus, Status, Summary, periods
from flesim.views.changes import describe_change
from flesim.views.units import ABSENT, number, percent, si

MOST_RATES = 3
REMEDIES = {"workers": "--workers", "producers": "--producers or --replay"}


def share_done(status: Status) -> float | None:
    """None for a run without an end."""
    end, slices = status["end"], status["slices"]
    shares = [status["elapsed_s"] / end["duration_s"]] if end["duration_s"] else []
    if end["slices"]:
        shares.append((slices["offered"] - status["unresolved_slices"]) / end["slices"])
    return min(max(shares), 1.0) if shares else None


def status_line(status: Status) -> str:
    if status["state"] == "starting":
        return f"starting: {_roles(status)} ready"
    done, collisions, recent = share_done(status), status["collisions"], _recent(status)
    parts = [
        f"{status['elapsed_s']:.0f} s" + ("" if done is None else f" ({done:.0%})"),
        f"{number(collisions['processed'])} collisions at {si(recent['rate_hz'], 'Hz')}",
        *([f"{number(collisions['dropped'])} dropped"] if collisions["dropped"] else []),
        f"p99 {si(recent['latency_p99_s'], 's')}",
        f"{number(status['events']['kept'])} kept",
        *([f"epoch {epoch['number']}"] if (epoch := _changed_epoch(status)) else []),
        *(f"{label} {text}" for label, text in (epoch or status)["headlines"].items()),
        *([f"{si(recent['lag_s'], 's')} behind schedule"] if recent["lag_s"] > LAG_WORTH_TELLING_S else []),
    ]
    return (f"{status['state']}: " if status["state"] in ("draining", "paused") else "") + " | ".join(parts)


def _changed_epoch(status: Status) -> EpochFlow | None:
    """The one in force, if it is not the first. The live figures of physics are then its own."""
    epoch = status.get("epoch")
    return epoch if epoch and epoch["number"] else None


def _epoch_rows(status: Status) -> dict[str, str]:
    if (epoch := _changed_epoch(status)) is None:
        return status["headlines"]
    return {"Epoch": f"{epoch['number']}, from slice {epoch['first_slice']:,}: {describe_change(epoch)}"} | epoch[
        "headlines"
    ]


def live_rows(status: Status) -> dict[str, str]:
    recent = _recent(status)
    behind = f", {si(recent['lag_s'], 's')} behind schedule" if recent["lag_s"] > LAG_WORTH_TELLING_S else ""
    return {
        "State": f"{status['state']}, {status['elapsed_s']:.0f} s, with {_roles(status)}",
        **_rows(status),
        **_epoch_rows(status),
        "Now": f"{si(recent['rate_hz'], 'Hz')}, buffer {percent(recent['buffer_fill'])} full{behind}",
        "Metrics": f"http://{status['processes'][0]['metrics']}/metrics",
    }


def summary_text(summary: Summary, folder: Path) -> str:
    rows = _rows(summary)
    if (epochs := len(summary.get("epochs", ()))) > 1:
        rows["Epochs"] = f"{epochs}, which these figures add up. The report and summary.json have each"
    rows |= summary["headlines"]
    if bottleneck := summary.get("bottleneck"):
        rows["Note"] = f"the {bottleneck} fell behind: add {REMEDIES[bottleneck]}, or lower --rate"
    rows["Folder"] = str(folder)
    return aligned({"Status": summary["status"]} | rows)


def aligned(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{label:<{width}}  {text}" for label, text in rows.items())


def rates(figures: Flow) -> str:
    """Each part of the run against its own rate."""
    parts, texts = periods(figures), []
    for part in parts[-MOST_RATES:]:
        requested, processed = part["rate_hz"]["requested"], part["rate_hz"]["processed"]
        asked = "as fast as possible" if requested is None else f"{si(requested, 'Hz')} asked for"
        span = f" for {si(part['elapsed_s'], 's')}" if len(parts) > 1 else ""
        texts.append(f"{si(processed, 'Hz')}{span} ({asked})")
    return ", then ".join([f"{len(parts) - len(texts)} earlier"] * (len(parts) > len(texts)) + texts)


def _rows(figures: Flow) -> dict[str, str]:
    collisions, events = figures["collisions"], figures["events"]
    fates = ["processed", "dropped", *(["quarantined"] if collisions["quarantined"] else [])]
    written = "" if "store" in figures else f", {si(figures['bytes']['stored'], 'B')} written"
    rows = {
        "Collisions": ", ".join(f"{number(collisions[key])} {key}" for key in ("offered", *fates)),
        "Rate": rates(figures),
        "Latency": ", ".join(f"{name} {si(seconds, 's')}" for name, seconds in figures["latency_s"].items()),
        "Events": f"{number(events['kept'])} kept of {number(events['built'])}{written}",
        **store_rows(figures),
    }
    if figures["workers_lost"] or figures["slices"]["redelivered"]:
        rows["Recovered"] = (
            f"{figures['workers_lost']} workers lost, {figures['slices']['redelivered']} slices redelivered"
        )
    if held_back := figures.get("held_back"):
        rows["Held back"] = f"{number(held_back)} more were due, and were never offered: --overload block waits"
    if figures.get("outage_s", 0) > LAG_WORTH_TELLING_S:
        rows["Outage"] = f"{si(figures['outage_s'], 's')} with a role away"
    return rows


def store_rows(figures: Flow) -> dict[str, str]:
    """What is on disk, and what was. The selector's own status of a live run has neither."""
    if (store := figures.get("store")) is None:
        return {}
    rows = {"On disk": f"{listed_rows(store['rows'])}, in {si(store['bytes'], 'B')}" if store["rows"] else "nothing"}
    if store["deleted_segments"]:
        rows["Deleted"] = f"the oldest {listed_rows(store['deleted_rows']) or 'files'}, by store.keep"
    return rows


def listed_rows(rows: dict[str, int]) -> str:
    return ", ".join(f"{number(count)} {table}" for table, count in rows.items())


def _roles(status: Status) -> str:
    roles = [process["role"] for process in status["processes"]]
    counts = {"producer": roles.count("produce"), "worker": roles.count("work")}
    return " and ".join(f"{count} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())


def _recent(status: Status) -> dict[str, Any]:
    rows = status["recent"]
    recent = {"rate_hz": status["rate_hz"]["processed"], "latency_p99_s": None, "buffer_fill": 0.0, "lag_s": 0.0}
    if len(rows) > 1 and rows[-1]["elapsed_s"] > rows[0]["elapsed_s"]:
        collisions, seconds = (rows[-1][key] - rows[0][key] for key in ("processed", "elapsed_s"))
        recent["rate_hz"] = collisions / seconds
    return recent | (rows[-1] if rows else {}) | ({"rate_hz": 0.0, "lag_s": 0.0} if status["state"] == "paused" else {})


LINE_S = 2.0
STARTING = "Starting. The first run on a machine also compiles its kernels, which can take a minute."
FINISHING = "Writing the kept events and the report."

Show = Callable[[Status | None], None]


@contextmanager
def display() -> Iterator[Show]:
    console = Console()
    handler = _Printer(console)
    logging.getLogger().addHandler(handler)
    try:
        if not sys.stdout.isatty():
            yield _Lines().show
            return
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield lambda status: live.update(panel(status), refresh=True)
    finally:
        logging.getLogger().removeHandler(handler)


def panel(status: Status | None) -> RenderableType:
    if status is None or status["state"] == "starting":
        return Text(STARTING)
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for label, text in live_rows(status).items():
        table.add_row(Text(label), Text(text))
    done = share_done(status)
    hints = {"running": "Ctrl-C ends the run cleanly.", "draining": "Draining. Ctrl-C again stops at once."}
    hints["paused"] = "Paused. `flesim control DIR --continue` goes on, and Ctrl-C ends the run."
    bar: list[RenderableType] = [] if done is None else [ProgressBar(total=1.0, completed=done, width=60), Text()]
    return Group(table, *bar, Text(hints.get(status["state"], FINISHING), style="dim"))


class _Lines:
    def __init__(self) -> None:
        self._next_at = 0.0
        self._said: set[str] = set()

    def show(self, status: Status | None) -> None:
        if status is None or status["state"] == "starting":
            return self._once(STARTING)
        if status["state"] == "finished":
            return self._once(FINISHING)
        self._once(f"Metrics at http://{status['processes'][0]['metrics']}/metrics")
        if time.monotonic() >= self._next_at and status["elapsed_s"]:
            self._next_at = time.monotonic() + LINE_S
            print(status_line(status), flush=True)
        return None

    def _once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            print(text, flush=True)


class _Printer(logging.Handler):
    """Through the console, so that a message appears above the live view and not across it."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(Text(record.getMessage()), soft_wrap=True)


def states_text(states: Sequence[tuple[Path, Summary | Status | NoStatus]]) -> str:
    """What `flesim status` prints."""
    blocks = [_state_text(folder, state) for folder, state in states]
    begun = [state for _, state in states if "collisions" in state]
    if len(begun) > 1:
        processed = sum(state["collisions"]["processed"] for state in begun)
        rate_hz = sum(state["rate_hz"]["processed"] for state in begun)
        blocks.append(f"Together: {number(processed)} collisions processed, at {si(rate_hz, 'Hz')}")
    return "\n\n".join(blocks)


def _state_text(folder: Path, state: Summary | Status | NoStatus) -> str:
    if "status" in state:
        is_told = state["error"] and state["status"] != "damaged"
        return summary_text(state, folder) + (f"\n{state['error']}" if is_told else "")
    rows = live_rows(state) if "time" in state else {"State": str(state["state"])}
    if "time" in state and state["state"] == "silent":
        rows["State"] = f"silent for {time.time() - state['time']:,.0f} s: if it has died, finish it with --resume"
        del rows["Now"], rows["Metrics"]
    return aligned(rows | {"Folder": str(folder)})


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], width: int | None = None) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(ABSENT if cell is None else str(cell) for cell in row))
    Console(markup=False, highlight=False, width=width).print(table)
