"""Numbers as people read them."""

import math
from numbers import Integral

ABSENT = "–"
PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T", 5: "P"}


def number(value: float | None, digits: int = 4) -> str:
    """Integers in full, anything else to `digits` significant digits."""
    if value is None or math.isnan(value):
        return ABSENT
    if isinstance(value, Integral) or 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def si(value: float | None, unit: str) -> str:
    """Three significant digits and a prefix: `12.3 kHz`."""
    if value is None or not math.isfinite(value):
        return ABSENT
    rounded = float(f"{value:.3g}")
    power = math.floor(math.log10(abs(rounded)) / 3) if rounded else 0
    power = min(max(power, min(PREFIXES)), 0 if unit == "s" else max(PREFIXES))
    return f"{number(rounded / 1e3**power, 3)} {PREFIXES[power]}{unit}"


def percent(fraction: float | None) -> str:
    if fraction is None or not math.isfinite(fraction):
        return ABSENT
    # 99.97% is not 100%: in a count of losses, the difference is the point.
    digits = 3 if not 0.999 < fraction < 1 else 2 + math.ceil(-math.log10(100 * (1 - fraction)))
    return f"{number(100 * fraction, digits)}%"


def with_error(value: float | None, error: float | None) -> str:
    """Both to the error's second significant digit: `1.234 ± 0.041`."""
    if value is None or error is None or not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return number(value)
    decimals = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:,.{decimals}f} ± {error:,.{decimals}f}"
