"""What a generator file may leave unsaid."""

from typing import Literal

from pydantic import PositiveFloat

from flesim.stream.settings import Section


class GeneratorSettings(Section):
    """For a generator file as input. UrQMD and UniGen files state both, as does HepMC3 with its beam particles."""

    frame: Literal["lab", "cm"] | None = None
    """The frame of the file's momenta: the target at rest (`lab`), or the nucleon-nucleon centre of mass (`cm`)."""
    beam_momentum: PositiveFloat | None = None
    """The beam's momentum on the fixed target, in GeV/c per nucleon. It sets the boost from `cm` to the laboratory."""
    leave_out_unknown: bool = False
    """Leave out the unstable particles that flesim cannot decay, and warn of each kind. By default they are refused."""
