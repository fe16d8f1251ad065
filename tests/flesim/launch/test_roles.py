"""The role commands, started by hand."""

import signal
import socket

import pytest

from flesim.launch.folder import RunFolder
from tests.support.delivery_runs import assert_equals_offline, counting, ended, flows, processed, scrape, until

COMMON = {"ready", "cpu_seconds_total", "busy_seconds_total"}
METRICS = {
    "select": {
        *("collisions_offered_total", "collisions_distinct_total", "collisions_total", "slices_offered_total"),
        *("slices_total", "slices_redelivered_total", "slices_queued", "events_built_total", "events_kept_total"),
        *("data_bytes_total", "workers", "workers_lost_total", "producers", "commit_seconds", "remainders_total"),
        *("epoch", "paused", "epoch_collisions_total", "epoch_events_kept_total"),
    },
    "produce": {
        *("target_rate_hertz", "buffer_bytes", "buffer_limit_bytes", "lag_seconds", "blocked_seconds_total"),
        *("latency_seconds", "producer_bytes_total"),
    },
    "work": {"worker_collisions_total", "stage_seconds"},
}


def names(metrics):
    found = {key.split()[0].removeprefix("flesim_") for key in metrics if key.startswith("flesim_")}
    return {name.removesuffix("_bucket").removesuffix("_count").removesuffix("_sum") for name in found}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_roles_start_in_any_order_from_the_environment_and_all_stop_at_once(commands):
    counting(commands.path, "until_stopped=true")
    shared = {"FLESIM_SELECTOR": f"localhost:{free_port()}", "FLESIM_SECRET_FILE": "volume/secret", "FLESIM_MODEL": ""}
    health = {"FLESIM_METRICS_PORT": str(free_port())}
    roles = [commands.start("work", **shared, **health), commands.start("produce", **shared)]
    until(lambda: all("waiting for the secret" in role.output() for role in roles))
    assert "not in touch" in ended(commands.start("status", "--probe", **health), status=1)
    roles.append(commands.start("select", **shared, FLESIM_CONFIG="counting.toml", FLESIM_RATE="3kHz"))
    folder = RunFolder(until(lambda: next(commands.path.glob("runs/run-*"), None)))
    flows(folder)
    ended(commands.start("status", "--probe", **health))
    for role in roles:
        role.terminate()
    secret = (commands.path / "volume/secret").read_text().strip()
    assert all(secret not in ended(role) for role in roles)
    assert (folder.summary()["status"], folder.summary()["rate_hz"]["requested"]) == ("interrupted", 3000)
    assert_equals_offline(folder)


def test_late_and_slow_workers_get_shares_by_speed_and_a_different_one_is_refused(commands):
    counting(commands.path, "until_stopped=true", "slice_s=0.01", "overload.buffer=200kB")
    selector, _ = commands.select(), commands.join("produce")
    slow = commands.join("work", "--set=extra.cpu_per_track=250us")
    flows(commands.folder)
    late = commands.join("work", "counting.toml")
    addresses = [commands.listed(worker)["metrics"] for worker in (slow, late)]
    before = [scrape(address)["flesim_worker_collisions_total"] for address in addresses]
    others = [commands.join("work", "--seed=2"), commands.join("work", COUNTING_MODEL="retrained")]
    assert "seed is 1 in the run, but it has 2" in ended(others[0], status=2)
    assert "the hash of the model is shipped in the run, but it has retrained" in ended(others[1], status=2)
    flows(commands.folder, slices=50)
    shares = [
        scrape(address)["flesim_worker_collisions_total"] - was for address, was in zip(addresses, before, strict=True)
    ]
    assert shares[1] > 2 * shares[0] > 0
    slow.terminate()
    ended(slow)
    selector.send_signal(signal.SIGINT)
    ended(selector), ended(late)
    assert_equals_offline(commands.folder)


def test_every_series_starts_at_zero_and_the_totals_outlive_a_restart(commands):
    counting(commands.path, "until_stopped=true", "load.rate=5kHz", "workers=2")
    roles = {"select": commands.select(), "produce": commands.join("produce"), "work": commands.join("work")}
    for role, process in roles.items():
        metrics = scrape(commands.listed(process)["metrics"])
        assert names(metrics) == COMMON | METRICS[role]
        assert not any(value for key, value in metrics.items() if "collisions" in key or "stage_seconds" in key)
    at_zero = scrape(commands.listed(roles["select"])["metrics"])
    second = commands.join("work")
    flows(commands.folder)
    for leaver in (roles["produce"], roles["work"], second):  # One after the other, so each stops while idle or alone
        leaver.terminate()
        ended(leaver)
    roles["select"].kill()
    selector = commands.select("--resume")
    metrics = scrape(commands.listed(selector)["metrics"])
    selector.terminate()
    ended(selector)
    summary = commands.folder.summary()
    assert metrics.keys() == at_zero.keys()
    assert metrics["flesim_collisions_offered_total"] == summary["collisions"]["offered"] > 0
    assert metrics["flesim_collisions_total processed"] == summary["collisions"]["processed"]
    assert metrics["flesim_events_kept_total"] == metrics["flesim_remainders_total 0"] == summary["events"]["kept"]
    assert_equals_offline(commands.folder)


def test_sigterm_ends_a_role_that_is_starting_blocked_or_alone(commands):
    counting(commands.path, "events=5000", "overload.buffer=20kB", "poison.3=hang", "delivery.credits=1")
    alone = [commands.join("produce"), commands.join("work")]
    until(lambda: all("waiting for" in role.output() for role in alone))
    for role in alone:
        role.terminate()
        ended(role)
    selector, producer, worker = commands.select(), commands.join("produce"), commands.join("work")
    until(lambda: processed(commands.folder) == 3)
    until(lambda: scrape(commands.listed(producer)["metrics"])["flesim_blocked_seconds_total"] > 0.5)
    producer.terminate()
    ended(producer)
    worker.kill()
    selector.terminate()
    assert "slices unresolved: finish with --resume" in ended(selector, status=1)
    assert commands.folder.summary()["status"] == "interrupted"


def test_sigterm_ends_a_selector_that_nobody_has_joined(commands):
    counting(commands.path)
    selector = commands.select()
    commands.listed(selector)
    selector.terminate()
    assert "interrupted" in ended(selector)


@pytest.mark.parametrize("option", ["--selector=127.0.0.1:{}", "--metrics-port={}"])
def test_a_port_in_use_gets_one_message_and_leaves_no_folder(commands, option):
    counting(commands.path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        output = ended(commands.start("run", "counting.toml", "--out=run", option.format(port)), status=2)
    assert output.count(f"port {port} on 127.0.0.1 is already in use") == 1
    assert not commands.folder.path.exists()
