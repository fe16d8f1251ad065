"""The Compose file, and its services' own commands under real Prometheus. No engine and no Grafana run here."""

import json
import math
import re
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from flesim.config import load_settings
from flesim.experiments import experiment_for
from tests.support.ops_compose import ROOT, compose_config, project, role_of
from tests.support.ops_hosts import wait_for

ROLES = ("selector", "producer", "worker")


@pytest.fixture(scope="module")
def services(program):
    return compose_config(program)["services"]


def test_only_the_monitors_publish_ports_and_only_on_loopback(services):
    published = {
        name: [port["host_ip"] for port in each["ports"]] for name, each in services.items() if "ports" in each
    }
    assert published == {"prometheus": ["127.0.0.1"], "grafana": ["127.0.0.1"]}


def test_services_are_pinned_checked_and_stop_cleanly(services):
    assert set(services) == {*ROLES, "prometheus", "grafana"}
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert service["init"]
        assert service["healthcheck"]["test"][0] == "CMD"
        assert "container_name" not in service
        assert all(Path(volume["source"]).is_dir() for volume in service.get("volumes", []) if volume["type"] == "bind")
    assert not any("depends_on" in services[role] for role in ROLES)


def test_grafana_needs_no_login_has_no_account_and_finds_what_it_is_pointed_at(services):
    variables = services["grafana"]["environment"]
    assert (variables["GF_AUTH_ANONYMOUS_ENABLED"], variables["GF_AUTH_ANONYMOUS_ORG_ROLE"]) == ("true", "Viewer")
    assert variables["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    mounts = {volume["target"]: Path(volume["source"]) for volume in services["grafana"]["volumes"]}
    provider = yaml.safe_load((mounts["/etc/grafana/provisioning/dashboards"] / "flesim.yml").read_text())
    source = yaml.safe_load((mounts["/etc/grafana/provisioning/datasources"] / "prometheus.yml").read_text())
    folder, _, home = variables["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"].rpartition("/")
    assert folder == provider["providers"][0]["options"]["path"]
    assert (mounts[folder] / home).is_file()
    assert source["datasources"][0]["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"


def test_the_gpu_override_changes_the_device_and_nothing_else(program, services):
    gpu = compose_config(program, "docker-compose.gpu.yml")["services"]
    for role in ("selector", "worker"):
        assert sorted(gpu[role]["command"]) == sorted([*services[role]["command"], "--device=cuda"])
    assert gpu["worker"]["build"]["args"] == {"EXTRAS": "[gpu]"}
    assert gpu["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_load_test_is_endless_and_its_store_is_bounded():
    settings = load_settings("loadtest")
    assert (settings.until_stopped, settings.events, settings.duration) == (True, None, None)
    assert settings.store.keep <= 1e9


def start(stack):
    containers = {name: stack.up(name) for name in ("worker", "producer", "prometheus", "selector")}
    for container in containers.values():
        wait_for(lambda container=container: stack.healthy(container), f"a healthy {container.service}")
    return containers


def total(stack, expression):
    return sum(value for _, value in stack.query(expression))


def expect_data_in_every_panel(stack, dashboard):
    panels = json.loads((ROOT / f"configs/grafana/dashboards/{dashboard}.json").read_text())["panels"]
    empty = {
        re.sub(r"\$\{?channel\}?", "lambda", target["expr"]) for panel in panels for target in panel.get("targets", [])
    }
    assert len(empty) > 5
    deadline = time.monotonic() + 60
    while empty := {each for each in empty if not any(math.isfinite(value) for _, value in stack.query(each))}:
        assert time.monotonic() < deadline, f"no data for {empty}"
        time.sleep(2)


def summary_of(stack):
    (path,) = stack.volume("runs").glob("runs/*/summary.json")
    assert path.with_name("report.html").is_file()
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def load_test(program, tmp_path_factory):
    with project(program, tmp_path_factory.mktemp("compose"), FLESIM_RATE="3kHz") as stack:
        containers = start(stack)
        wait_for(lambda: total(stack, "flesim_worker_collisions_total"), "a first sample")
        yield stack, containers


class TestLoadTest:
    """One stream, in this order. The last test ends it."""

    def test_a_worker_added_mid_run_is_scraped_and_gets_work(self, load_test):
        stack, _ = load_test
        late = stack.up("worker")
        wait_for(lambda: total(stack, f'flesim_worker_collisions_total{{instance="{late.address}:9400"}}'), "its work")
        assert total(stack, 'up{service="worker"}') == 2
        assert total(stack, "flesim_target_rate_hertz") == 3000

    def test_behind_a_proxy_grafana_turns_healthy_and_reaches_prometheus(self, load_test, program):
        stack, _ = load_test
        grafana = stack.up("grafana")
        wait_for(lambda: stack.healthy(grafana), "a healthy Grafana", 10)
        # promtool picks its proxy as Grafana does, with Go's http.ProxyFromEnvironment
        query = [program("promtool"), "query", "instant", "http://prometheus:9090", "flesim_target_rate_hertz"]
        assert "=> 3000 @" in grafana.run(*query).stdout
        assert grafana.run("env", "-u", "NO_PROXY", "-u", "no_proxy", *query, check=False).returncode == 1

    @pytest.mark.parametrize("dashboard", ["stream", "physics"])
    def test_every_panel_has_data(self, load_test, dashboard):
        expect_data_in_every_panel(load_test[0], dashboard)

    def test_the_metrics_are_conventional_and_are_those_of_the_manual(self, load_test, program):
        _, containers = load_test
        served = set()
        for role in ROLES:
            text = containers[role].run(program("curl"), "--silent", "--noproxy", "*", "127.0.0.1:9400/metrics").stdout
            lint = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
            assert lint.returncode == 0, lint.stderr
            served |= set(re.findall(r"^# TYPE (flesim_\w+)", text, re.MULTILINE))
        for preset in ("fles", "gluex"):
            served |= {f"flesim_{tally.name}_total" for tally in experiment_for(load_settings(preset)).tallies()}
        rules = "".join((ROOT / "configs/prometheus" / name).read_text() for name in ("rules.yml", "alerts.yml"))
        names = {re.sub(r"flesim_[a-z]+(_rotated)?_mass_", r"flesim_CHANNEL\1_mass_", name) for name in served}
        names |= set(re.findall(r"- (?:record|alert): (\S+)", rules))
        assert set(re.findall(r"^\| `([\w:]+)`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)) == names

    def test_a_pause_of_all_workers_shows_in_the_latency_tail(self, load_test):
        stack, _ = load_test
        slow = 'sum(flesim_latency_seconds_count) - sum(flesim_latency_seconds_bucket{le="1.5"})'
        before = total(stack, slow)
        workers = [role_of(container) for container in stack.containers if container.service == "worker"]
        for worker in workers:
            worker.suspend()
        time.sleep(2.2)
        for worker in workers:
            worker.resume()
        # Ten slices fall due a second, and all those of the pause's first 0.7 s waited for 1.5 s or more.
        wait_for(lambda: total(stack, slow) >= before + 5, "slow slices", 30)
        wait_for(lambda: total(stack, "run:flesim_latency_seconds:p99_30s") > 1.5, "the quantile", 30)

    def test_prometheus_has_the_totals_of_the_summary(self, load_test):
        stack, containers = load_test
        # With no producer only the drops move, so that a scrape can catch up with the other counts.
        role_of(containers["producer"]).terminate()
        assert containers["producer"].process.wait(30) == 0
        moving = 'sum(flesim_producers) + sum(changes(flesim_collisions_total{outcome="processed"}[5s]))'
        wait_for(lambda: stack.query(f"{moving} == 0"), "the counts to rest", 30)
        scraped = {
            ("collisions", "processed"): 'flesim_collisions_total{outcome="processed"}',
            ("slices", "processed"): 'flesim_slices_total{outcome="processed"}',
            ("events", "built"): "flesim_events_built_total",
            ("events", "kept"): "flesim_events_kept_total",
            ("bytes", "stored"): 'flesim_data_bytes_total{kind="stored"}',
        }
        totals = {key: total(stack, expression) for key, expression in scraped.items()}
        kept_up = total(stack, 'sum(flesim_collisions_offered_total) - sum(flesim_collisions_total{outcome="dropped"})')
        peak = stack.query('flesim_peak_candidates_total{channel="lambda"}')
        role_of(containers["selector"]).terminate()
        containers["selector"].process.wait(60)
        summary = summary_of(stack)
        assert totals == {(table, key): summary[table][key] for table, key in scraped}
        assert kept_up == summary["collisions"]["offered"] - summary["collisions"]["dropped"]
        assert totals["events", "kept"] > 0 and summary["collisions"]["dropped"] > 0
        assert len(peak) == 6
        assert all(value == summary["lambda"][labels["selection"]][labels["truth"]] for labels, value in peak)


def test_another_preset_fills_its_dashboard_stopping_all_at_once_drains_it_and_the_next_run_stands_alone(
    program, tmp_path
):
    with project(program, tmp_path, FLESIM_CONFIG="gluex", FLESIM_RATE="3kHz") as stack:
        containers = start(stack)
        expect_data_in_every_panel(stack, "gluex")
        assert stack.down(*containers.values()) == [0, 0, 0, 0]
        summary = summary_of(stack)
        assert summary["status"] == "interrupted"
        assert summary["collisions"]["processed"] == summary["collisions"]["offered"] > 0
        secret = (stack.volume("secret") / "secret").read_text().strip()
        assert not any(secret in log.read_text() for log in tmp_path.glob("*.log"))

        selector = stack.up("selector")  # With no producer it offers nothing
        wait_for(lambda: stack.healthy(selector), "the second selector")
        stack.up("prometheus")
        offered = "flesim_collisions_offered_total"
        wait_for(lambda: stack.query(f'{offered}{{instance="{selector.address}:9400"}}'), "its first sample")
        assert [value for _, value in stack.query(offered)] == [0]
        assert total(stack, f"max_over_time({offered}[5m])") > 0  # The first run is still there to look back at


def test_the_level_s_variable_gives_a_stream_of_digis_that_fills_the_tracking_dashboard(program, tmp_path):
    with project(program, tmp_path, FLESIM_CONFIG="minbias", FLESIM_LEVEL="digis", FLESIM_RATE="200Hz") as stack:
        containers = start(stack)
        expect_data_in_every_panel(stack, "tracking")
        assert stack.down(*containers.values()) == [0, 0, 0, 0]
        assert summary_of(stack)["tracking"]["digis"]["used"] > 0
