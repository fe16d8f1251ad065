"""How much truth a stream carries, and the names of what it can tell."""

from enum import IntEnum

from stream.data.channels import CHANNELS

LABELS = ("signal", "physical", "ghost")
SIGNAL, PHYSICAL, GHOST = range(3)
"""What a candidate can be."""

FATES = ("alone", "merged", "split", "missed")
"""What event building can make of a collision."""


class Knowledge(IntEnum):
    NONE = 0
    MOTHERS = 1
    """A table's mc_* columns. They label V⁰s, but cannot link a cascade's tracks or give an efficiency."""
    FULL = 2

    def labels(self, channel: str) -> bool:
        return self >= (Knowledge.FULL if CHANNELS[channel].v0 else Knowledge.MOTHERS)
