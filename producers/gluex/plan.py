"""The gun's settings, and how its stream divides into slices."""

from dataclasses import dataclass

from pydantic import Field

from flesim.stream.settings import Section


class GunSettings(Section):
    """The particle gun, which fires the 13 species in turn."""

    slice_particles: int = Field(default=2000, ge=1, le=200_000)
    """Particles fired for each slice; by default fewer for a light load. About 38% pass the event selection."""
    truth: bool = True
    """Send each particle's species along, for the confusion matrix. No decision depends on it."""


@dataclass(frozen=True)
class GunPlan:
    settings: GunSettings
    particles: int | None

    @property
    def slices(self) -> int | None:
        return None if self.particles is None else -(-self.particles // self.settings.slice_particles)

    @property
    def span(self) -> int:
        return (self.particles or 0) + 1

    def events(self, number: int) -> range:
        first, stop = (self.settings.slice_particles * place for place in (number, number + 1))
        return range(first, stop if self.particles is None else min(stop, self.particles))

    def collisions(self, number: int) -> int:
        return len(self.events(number))

    def collisions_before(self, number: int) -> int:
        return self.events(number - 1).stop if number else 0
