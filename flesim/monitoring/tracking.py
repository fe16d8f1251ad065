"""The Tracking dashboard, for a stream of digis or hits: occupancy, and how well hits become tracks."""

from flesim.monitoring.panels import Panel, bars, figure, history

PER_COLLISION = '/ on () group_left () (sum(rate(flesim_collisions_total{outcome="processed"}[30s])) > 0)'


def rows() -> dict[str, list[Panel]]:
    return {"Against the truth, since the start of the run": _by_truth(), "Without truth": _occupancy()}


def _share(metric: str, label: str) -> str:
    return f'sum(flesim_{metric}_total{{truth="{label}"}}) / (sum(flesim_{metric}_total) > 0)'


def _of_particles(count: str, particles: str = ".*") -> str:
    counted = 'sum by (particles) (flesim_tracked_particles_total{{count="{}",particles=~"{}"}})'.format
    return f"{counted(count, particles)} / ({counted('particles', particles)} > 0)"


def _by_truth() -> list[Panel]:
    shares = {
        "Ghosts": ("Tracks with under 70% of their hits from one particle.", _share("track_matches", "ghost")),
        "Clones": ("Second tracks, over the reconstructable particles.", _of_particles("clones", "all")),
        "Fake hits": ("Where two particles' strips cross.", _share("hit_matches", "fake")),
        "Mismatched": ("Times of flight from a wall hit that is not the track's.", _share("wall_matches", "wrong")),
    }
    about = "Of the particles with hits in four consecutive stations and over 0.1 GeV/c. Fast is over 1 GeV/c."
    return [
        *(figure(title, text, {title: query}, "percentunit", width=6) for title, (text, query) in shares.items()),
        bars("Tracking efficiency", about, {"{{particles}}": _of_particles("found")}, "percentunit", width=24),
    ]


def _occupancy() -> list[Panel]:
    def each(metric: str, by: str = "") -> str:
        return f"sum by ({by}) (rate(flesim_{metric}_total[30s])) {PER_COLLISION}"

    tracks = {
        "tracks": each("tracks"),
        "with a time of flight": each("tracks_with_tof"),
        "wall hits": each("wall_hits"),
    }
    stations = {"station {{station}}": each("station_hits", "station")}
    return [
        history("Occupancy", "Hits a collision in each station, with the fakes.", stations, "short", width=8),
        history(
            "Digis", "For each collision: used, or why not.", {"{{fate}}": each("digis", "fate")}, "short", width=8
        ),
        history("Tracks", "For each collision.", tracks, "short", width=8),
    ]
