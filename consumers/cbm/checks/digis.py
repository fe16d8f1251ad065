"""What a digis table's first rows show by themselves: other units, and other ways to number modules and channels.

A table is refused on clear evidence alone. The hits that are found in it pass the check of hits before any tracking.
"""

from collections.abc import Iterator

import numpy as np

from flesim.consumers.cbm.checks.columns import ENOUGH
from flesim.consumers.cbm.settings import HitFinderSettings
from flesim.stream.data.columns import Array
from flesim.stream.data.digis import CHARGE_BITS, TICK_PS
from flesim.stream.data.sensors import STRIPS, sensors_of
from flesim.stream.errors import Implausible
from flesim.stream.io.digis import NO_TIME, DigisPiece
from flesim.stream.io.ordering import KeyedRows

HEAD_DIGIS, MANY_DIGIS = 100_000, 1000
MOST_ASTRAY = 0.2
"""The share of the rows that may have a value out of range."""
OFF_TICK = 0.02
"""Of a tick. Rounded to a tenth of a ns, times miss it by less than twice this."""


def check_digis(head: KeyedRows, name: object, settings: HitFinderSettings) -> None:
    """`head` is the table's start, in order. Raises Implausible."""
    head = head[:HEAD_DIGIS]
    piece = DigisPiece(head, slice(0, len(head)), name)
    if len(head) >= ENOUGH:
        module, channel, charge = piece.read_out()
        faults = _range_faults(module, channel, charge, len(sensors_of(settings.geometry).z))
        for fault in (*faults, *_time_faults(piece.columns["time"].to_numpy())):
            raise Implausible(f"{name}: {fault}")


def _range_faults(module: Array, channel: Array, charge: Array, sensors: int) -> Iterator[str]:
    counts = 1 << CHARGE_BITS
    causes = {
        "no usable time. It must be in ns from the start of the run.": module == NO_TIME,
        f"no module from 0 to {sensors - 1}. module must be the sensor's row in the layout that "
        "hit_finder.stations_cm and hit_finder.polar_angle_deg give, not its address.": (
            ((module < 0) | (module >= sensors)) & (module != NO_TIME)
        ),
        f"no channel from 0 to {2 * STRIPS - 1}. channel must count within its module, front strips first.": (
            (channel < 0) | (channel >= 2 * STRIPS)
        ),
        f"a charge that is no whole number from 0 to {counts - 1}. charge must be the ADC's count, not in electrons "
        "or fC.": ~((charge >= 0) & (charge < counts) & (charge == np.rint(charge))),
    }
    for cause, is_astray in causes.items():
        if (astray := np.count_nonzero(is_astray)) > MOST_ASTRAY * len(module):
            yield f"{astray:,} of its first {len(module):,} digis have {cause}"
    if len(channel) >= MANY_DIGIS and (fronts := np.count_nonzero(channel < STRIPS)) in (0, len(channel)):
        yield (
            f"its first {len(channel):,} digis are all on the {'front' if fronts else 'back'}, and a hit needs both "
            f"sides. channel must be 0 to {STRIPS - 1} on the front, and {STRIPS} to {2 * STRIPS - 1} on the back."
        )


def _time_faults(time_ns: Array) -> Iterator[str]:
    """A clock's ticks show the unit: the steps from one time to the next are whole numbers of them."""
    steps = np.diff(np.unique(time_ns)) * (1000 / TICK_PS)
    if len(steps) < 8:
        return
    whole, wanted = np.rint(steps), f"time must be in ns, in whole ticks of {TICK_PS / 1000} ns"
    if np.mean((whole == 0) | (np.abs(steps - whole) > 2 * OFF_TICK)) > 0.5:
        step = np.median(steps) * TICK_PS / 1000
        cause = "s" if step < 1e-6 else "µs" if step < 0.1 else "ticks, or rounded"
        yield f"its times typically differ by {step:.3g}, and seem to be in {cause}: {wanted}."
    elif np.mean(whole % 1000 == 0) > 0.9 and np.median(whole) <= 3000:
        yield f"its times differ by multiples of {TICK_PS:,}, and seem to be in ps: {wanted}."
