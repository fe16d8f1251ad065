"""The Stream dashboard: does the farm keep up, and if not, who is the limit?"""

from flesim.monitoring.panels import Panel, figure, history

PROCESSED = 'outcome:flesim_collisions:rate10s{outcome="processed"}'
DEAD_TIME = "run:flesim_dead_time:ratio_rate10s"
BUSY = "role:flesim_busy:ratio_rate10s"
P99 = "run:flesim_latency_seconds:p99_30s"
CORES = "run:flesim_worker_cores_for_10mhz:rate1m"
WORKED = "(sum(rate(flesim_worker_collisions_total[30s])) > 0)"


def rows() -> dict[str, list[Panel]]:
    return {"Now": _now(), "Flow": _flow(), "Where the time goes": _costs(), "Data and faults": _faults()}


def _now() -> list[Panel]:
    firing = 'count(ALERTS{alertstate="firing"}) or vector(0)'
    return [
        figure("Processed", "Collisions a second, over 10 s.", {"processed": PROCESSED}, "hertz"),
        figure("Dead time", "The share of collisions dropped.", {"dropped": DEAD_TIME}, "percentunit", bad=1e-9),
        figure("Latency, p99", "From a slice's scheduled time to its acknowledgement.", {"p99": P99}, "s", bad=0.5),
        figure(
            "Limiting role",
            "The role whose processes are busiest, and so the first to saturate.",
            {"{{role}}": f"topk(1, {BUSY})"},
            "name",
        ),
        figure(
            "Cores for 10 MHz, from the run's level",
            "Workers' CPU seconds a collision, times 10 MHz. The stream starts from fitted tracks: tracking is "
            "not included, unless extra.cpu_per_track stands in for it.",
            {"cores": f"ceil({CORES})"},
            "none",
        ),
        figure("Alerts firing", "Listed on Prometheus's Alerts page.", {"firing": firing}, "none", bad=1),
    ]


def _flow() -> list[Panel]:
    rates = {
        "target": "sum(flesim_target_rate_hertz)",
        "offered": "run:flesim_collisions_offered:rate10s",
        "processed": PROCESSED,
        "events kept": "sum(rate(flesim_events_kept_total[10s]))",
    }
    latencies = {
        "p50": "histogram_quantile(0.5, le:flesim_latency_seconds_bucket:rate30s)",
        "p99": P99,
        "p99.9": "histogram_quantile(0.999, le:flesim_latency_seconds_bucket:rate30s)",
    }
    return [
        history("Rates", "Collisions a second of wall-clock time. At the rate max, the target is 0.", rates, "hertz"),
        history("Latency", "From scheduled time to acknowledgement, over 30 s.", latencies, "s", log=True),
        history(
            "Dead time",
            "A full buffer drops collisions under the policy drop, and blocks the producer under block.",
            {"dropped": DEAD_TIME, "blocked": "avg(rate(flesim_blocked_seconds_total[10s]))"},
            "percentunit",
            width=8,
        ),
        history(
            "Buffer fill",
            "Slices that each producer holds until they are acknowledged.",
            {"{{instance}}": "flesim_buffer_bytes / (flesim_buffer_limit_bytes > 0)"},
            "percentunit",
            width=8,
        ),
        history(
            "Producer lag",
            "Time behind schedule. Lag with an empty buffer means that the producer itself is the limit.",
            {"{{instance}}": "flesim_lag_seconds"},
            "s",
            width=8,
        ),
    ]


def _costs() -> list[Panel]:
    stages = f"sum by (stage) (rate(flesim_stage_seconds_sum[30s])) / on () group_left () {WORKED}"
    cores = f"1e7 * sum by (role) (rate(flesim_cpu_seconds_total[30s])) / on () group_left () {WORKED}"
    return [
        history("Time per stage", "Workers' CPU time a collision.", {"{{stage}}": stages}, "s", stacked=True),
        history("Load per role", "The share of time that its processes are busy.", {"{{role}}": BUSY}, "percentunit"),
        history(
            "Load per worker",
            "The share of time that each is busy.",
            {"{{instance}}": 'rate(flesim_busy_seconds_total{role="work"}[10s])'},
            "percentunit",
            width=8,
        ),
        history(
            "Rate per worker",
            "A faster worker takes more.",
            {"{{instance}}": "rate(flesim_worker_collisions_total[10s])"},
            "hertz",
            width=8,
            stacked=True,
        ),
        history(
            "Cores for 10 MHz by role, from the run's level",
            "CPU seconds a collision, times 10 MHz. A light load overstates it, since idle polling is counted.",
            {"{{role}}": cores},
            "short",
            width=8,
        ),
    ]


def _faults() -> list[Panel]:
    processes = {
        "workers": "sum(flesim_workers)",
        "producers": "sum(flesim_producers)",
        "workers lost": "sum(flesim_workers_lost_total)",
    }
    slices = {
        "redelivered": "sum(flesim_slices_redelivered_total)",
        "{{outcome}}": 'sum by (outcome) (flesim_slices_total{outcome!="processed"})',
    }
    return [
        history(
            "Bandwidth",
            "Offered and kept: the detector's data. Wire: with overlaps, truth and padding. Stored: written to disk.",
            {"{{kind}}": "sum by (kind) (rate(flesim_data_bytes_total[10s]))"},
            "Bps",
        ),
        history("Memory", "Resident, for each process.", {"{{instance}}": "process_resident_memory_bytes"}, "decbytes"),
        history("Processes", "In touch with the selector, and lost since the start.", processes, "none"),
        history("Slices in trouble", "Since the start of the run.", slices, "short"),
    ]
