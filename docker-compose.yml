# A load test with live dashboards: `docker compose up`, then http://localhost:3000. See docs/operations.md.
name: flesim

x-service: &service
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # rotates, so an endless run cannot fill the disk

x-environment: &environment
  FLESIM_SELECTOR: selector:5550
  FLESIM_LISTEN: 0.0.0.0
  FLESIM_METRICS_PORT: "9400"
  FLESIM_SECRET_FILE: /run/flesim/secret

# The roles start in any order. With no depends_on, Compose also stops them all at once, which drains the run.
x-role: &role
  <<: *service
  build: .
  environment: *environment
  volumes:
    - secret:/run/flesim:ro
    - cache:/cache
  restart: on-failure:5
  stop_grace_period: 60s
  healthcheck:
    test: [CMD, flesim, status, --probe]
    interval: 15s
    timeout: 10s
    start_period: 3m  # the first start compiles the kernels

services:
  # Producers and workers learn the run's settings from the selector.
  selector:
    <<: *role
    command:
      - select
      - --producers=${FLESIM_PRODUCERS:-1}
      - --set=until_stopped=true
      - --set=store.keep=${FLESIM_KEEP:-200MB}
    environment:
      <<: *environment
      FLESIM_CONFIG: ${FLESIM_CONFIG:-loadtest}
      FLESIM_RATE: ${FLESIM_RATE:-}
      FLESIM_MODEL: ${FLESIM_MODEL:-}
      FLESIM_LEVEL: ${FLESIM_LEVEL:-}
    volumes:
      - secret:/run/flesim
      - cache:/cache
      - runs:/data
    restart: "no"  # a start is a new run

  producer:
    <<: *role
    command: [produce]
    deploy:
      replicas: ${FLESIM_PRODUCERS:-1}

  worker:
    <<: *role
    command: [work]
    deploy:
      replicas: ${FLESIM_WORKERS:-2}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=2d
      - --storage.tsdb.retention.size=1GB
      # It marks no series as ended when it stops, so the last run's would count for this long: by default 5 minutes.
      # Its first scrape comes 5 s after its start.
      - --query.lookback-delta=5s
    volumes:
      - ./configs/prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    healthcheck:
      # Compose hands the user's proxy to every container, and BusyBox's wget ignores no_proxy.
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 1m

  grafana:
    <<: *service
    image: grafana/grafana:12.2.0
    # Anyone on this machine may look. No account exists, so no password works.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/stream.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_LOG_LEVEL: warn
      # The user's proxy cannot reach it. Compose sets both spellings, and Go's versions differ on which wins.
      NO_PROXY: prometheus
      no_proxy: prometheus
    volumes:
      - ./configs/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro,z
      - ./configs/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ./configs/grafana/dashboards:/etc/grafana/dashboards:ro,z
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    depends_on:
      prometheus:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 2m

volumes:
  runs:
  cache:
  prometheus:
  # In memory, and gone when the last role stops: every run has a secret of its own.
  secret:
    driver_opts:
      type: tmpfs
      device: tmpfs
      o: size=1m,uid=10001,gid=10001,mode=0700
