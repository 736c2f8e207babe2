# The whole stack on one machine. See docs/operate/deployment.md.
#
#   docker compose up --detach                   # empty, for your own events
#   docker compose --profile demo up --detach    # with a simulated shop's traffic
name: headrace

x-settings: &settings
  HEADRACE_REDIS_URL: redis://redis:6379/0
  HEADRACE_KAFKA_BOOTSTRAP: kafka:19092
  HEADRACE_METRICS_HOST: 0.0.0.0
  HEADRACE_METRICS_PORT: 9464

x-keys: &keys
  HEADRACE_CONFIG: /var/lib/headrace/keys.toml

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file # Docker and podman both have it.
    options: { max-size: 20m, max-file: "5" }

x-headrace: &headrace
  <<: *service
  build:
    context: .
    args:
      EXTRAS: ${EXTRAS:-}
  env_file:
    - path: .env # Your own HEADRACE_* settings.
      required: false
  environment: *settings
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 30s
  depends_on:
    redis: { condition: service_healthy }
    setup: { condition: service_completed_successfully }

# A test whose arguments hold spaces is one string, since podman 4 would split those of a list.
x-check: &check
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 5m

services:
  kafka:
    <<: *service
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A client must be able to reach the address that it is told, and that differs between the
      # other containers (STACK) and programs on the host (HOST).
      KAFKA_LISTENERS: STACK://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false" # A misspelt topic would swallow events.
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *check
      # The port opens once the broker serves. Kafka's own tools would start a JVM each time.
      test: 'bash -c ": < /dev/tcp/127.0.0.1/19092"'

  redis:
    <<: *service
    image: redis:8.2.2-alpine
    command: [redis-server, --appendonly, "yes", --save, "", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, -e, -u, "redis://127.0.0.1:6379", ping]

  setup:
    <<: *headrace
    command: [setup, --keys, /var/lib/headrace/keys.toml]
    volumes: ["keys:/var/lib/headrace"]
    restart: "no"
    depends_on:
      kafka: { condition: service_healthy }

  worker:
    <<: *headrace
    command: [worker]
    deploy:
      replicas: ${WORKERS:-2}
    healthcheck:
      <<: *check
      test: >-
        python -c 'import httpx2;
        httpx2.get("http://127.0.0.1:9464/readyz", trust_env=False).raise_for_status()'

  api:
    <<: *headrace
    command: [serve]
    environment:
      <<: [*settings, *keys]
      HEADRACE_API_HOST: 0.0.0.0
      HEADRACE_API_PORT: 8000
    ports: ["127.0.0.1:${API_PORT:-8000}:8000"]
    volumes: ["keys:/var/lib/headrace:ro"]
    healthcheck:
      <<: *check
      test: >-
        python -c 'import httpx2;
        httpx2.get("http://127.0.0.1:8000/readyz", trust_env=False).raise_for_status()'

  refit:
    <<: *headrace
    command: [refit, --nightly]
    healthcheck:
      <<: *check
      interval: 30s
      timeout: 20s
      # It has no port and sleeps until night, so this asks whether it could open the store now.
      test: >-
        python -c 'from headrace.settings.loading import load_settings;
        from headrace.store.store import Store; Store.open(load_settings())'

  traffic:
    <<: *headrace
    profiles: [demo]
    command: [traffic, "http://api:8000"]
    environment:
      <<: [*settings, *keys]
    volumes: ["keys:/var/lib/headrace:ro"]
    restart: "no"
    depends_on:
      api: { condition: service_healthy }
      worker: { condition: service_healthy }

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./infra/prometheus:/etc/prometheus:ro,z
      - prometheus:/prometheus
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.2.1
    environment:
      # Anyone on this machine may look. There is no account, and so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/overview.json
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./infra/grafana/provisioning:/etc/grafana/provisioning:ro,z
      - ./infra/grafana/dashboards:/var/lib/grafana/dashboards:ro,z
    depends_on:
      prometheus: { condition: service_healthy }
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  grafana:
  kafka:
  keys:
  prometheus:
  redis:
