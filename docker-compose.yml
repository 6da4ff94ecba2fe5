# The whole mesh on one host: `docker compose up --detach --wait`.
# docs/operations.md says how to reach it. A variable that has no value here is
# passed on from the shell or .env, where it is set.
#
# `make mesh` and the tests run each Trestle service with the command, settings
# and number of replicas given here.
name: trestle

x-image: &image
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *image
  restart: unless-stopped
  stop_grace_period: 45s
  networks: [mesh]
  depends_on: &after-certs
    certs: { condition: service_completed_successfully }
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7429/readyz"]
    interval: 5s
    start_period: 1m

# A password that changes reaches those that use it by a restart.
x-after-passwords: &after-passwords
  passwords: { condition: service_completed_successfully, restart: true }

x-observed: &observed
  TRESTLE_ADMIN_LISTEN: ":7429"
  TRESTLE_LOG_FORMAT:
  TRESTLE_LOG_LEVEL:
  OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces

x-served: &served
  <<: *observed
  TRESTLE_LISTEN: ":7421"

x-addresses: &addresses
  TRESTLE_RUNNER_ADDR: runner:7421
  TRESTLE_AGENTLOOP_ADDR: agentloop:7421
  TRESTLE_ARTIFACT_ADDR: artifact:7421
  TRESTLE_COMPUTER_ADDR: computer:7421
  TRESTLE_AUTH_ADDR: auth:7421

x-redis: &redis
  TRESTLE_REDIS_URL: redis://redis:6379
  TRESTLE_REDIS_PASSWORD_FILE: /passwords/redis/password

x-database: &database
  TRESTLE_DATABASE_URL: postgres://trestle@postgres:5432/trestle?sslmode=disable
  PGPASSFILE: /passwords/postgres/pgpass
  TRESTLE_DATABASE_CONNS:

x-public-url: &public-url ${TRESTLE_PUBLIC_URL:-https://${GATEWAY_HOST:-localhost}:7420}

services:
  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: [*observed, *addresses]
      TRESTLE_LISTEN: ":7420"
      TRESTLE_CERTS: /certs/gateway
      TRESTLE_TLS_CERT: /certs/public/tls.crt
      TRESTLE_TLS_KEY: /certs/public/tls.key
      TRESTLE_RATE_LIMIT:
    ports: ["${GATEWAY_BIND:-127.0.0.1}:7420:7420"]
    volumes: ["certs-gateway:/certs/gateway:ro", "certs-public:/certs/public:ro"]
    depends_on:
      owner: { condition: service_completed_successfully }
      runner: { condition: service_healthy }
      agentloop: { condition: service_healthy }
      artifact: { condition: service_healthy }

  runner:
    <<: *service
    command: [serve, runner]
    deploy: { replicas: 2 }
    environment:
      <<: [*served, *database, *redis]
      TRESTLE_CERTS: /certs/runner
      TRESTLE_AUTH_ADDR: auth:7421
      TRESTLE_ARTIFACT_ADDR: artifact:7421
      TRESTLE_PUBLIC_URL: *public-url
      TRESTLE_CHECKPOINT_RETENTION:
      TRESTLE_RECORDING_RETENTION:
      TRESTLE_EVENT_RETENTION:
      TRESTLE_LEASE:
      TRESTLE_MAX_QUEUED_RUNS:
      TRESTLE_NOTIFY_ALLOW:
      TRESTLE_POLL_INTERVAL:
      TRESTLE_RUN_RETENTION:
      TRESTLE_SLACK_URL:
    networks: [mesh, storage]
    volumes: ["certs-runner:/certs/runner:ro", "password-postgres:/passwords/postgres:ro", "password-redis:/passwords/redis:ro"]
    depends_on:
      <<: [*after-certs, *after-passwords]
      postgres: { condition: service_healthy }
      redis: { condition: service_started }

  agentloop:
    <<: *service
    command: [serve, agentloop]
    deploy: { replicas: 2 }
    environment:
      <<: [*served, *redis]
      TRESTLE_CERTS: /certs/agentloop
      TRESTLE_AUTH_ADDR: auth:7421
      TRESTLE_RUNNER_ADDR: runner:7421
      TRESTLE_MODEL:
      TRESTLE_INFERENCE_ALLOW:
      TRESTLE_MODEL_CONTEXT_WINDOW:
      TRESTLE_MODEL_IDLE_TIMEOUT:
      TRESTLE_MODEL_MAX_OUTPUT:
      TRESTLE_MODEL_MAX_RETRY_AFTER:
      TRESTLE_MODEL_RETRY_DELAY:
      TRESTLE_MODEL_RETRY_FOR:
      TRESTLE_MODEL_TIMEOUT:
      TRESTLE_OPENAI_API:
      TRESTLE_TRANSCRIPT_ROOM:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      ANTHROPIC_WORKSPACE_ID:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      GEMINI_API_KEY:
      GEMINI_BASE_URL:
      AZURE_OPENAI_API_KEY:
      AZURE_OPENAI_ENDPOINT:
      OPENAI_API_VERSION:
      AWS_BEARER_TOKEN_BEDROCK:
      AWS_ENDPOINT_URL_BEDROCK_RUNTIME:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      TRESTLE_PRICES: ${TRESTLE_PRICES:+/prices.jsonc}
      HTTPS_PROXY: ${HTTPS_PROXY:-${https_proxy:-}}
      HTTP_PROXY: ${HTTP_PROXY:-${http_proxy:-}}
      NO_PROXY: jaeger,${NO_PROXY:-${no_proxy:-}}
    networks: [mesh, leases]
    depends_on:
      <<: [*after-certs, *after-passwords]
      redis: { condition: service_started }
    volumes:
      - certs-agentloop:/certs/agentloop:ro
      - password-redis:/passwords/redis:ro
      - type: bind
        source: ${TRESTLE_PRICES:-/dev/null}
        target: /prices.jsonc
        read_only: true
        bind: { create_host_path: false }

  artifact:
    <<: *service
    command: [serve, artifact]
    environment:
      <<: [*served, *database]
      TRESTLE_CERTS: /certs/artifact
      TRESTLE_AUTH_ADDR: auth:7421
      TRESTLE_RUNNER_ADDR: runner:7421
      TRESTLE_BUCKET_URL: s3://trestle?region=us-east-1&endpoint=http://s3:8333&use_path_style=true
      AWS_SHARED_CREDENTIALS_FILE: /passwords/s3/credentials
      AWS_EC2_METADATA_DISABLED: "true"
      TRESTLE_ARTIFACT_LINK_LIFETIME:
      TRESTLE_ARTIFACT_RETENTION:
      TRESTLE_STORAGE_QUOTA:
      TRESTLE_SWEEP_INTERVAL:
      TRESTLE_UPLOAD_GRACE:
    networks: [mesh, storage]
    volumes: ["certs-artifact:/certs/artifact:ro", "password-postgres:/passwords/postgres:ro", "password-s3:/passwords/s3:ro"]
    depends_on:
      <<: [*after-certs, *after-passwords]
      bucket: { condition: service_completed_successfully }
      postgres: { condition: service_healthy }

  computer:
    <<: *service
    command: [serve, computer]
    deploy: { replicas: 2 }
    environment:
      <<: [*served, *redis]
      TRESTLE_CERTS: /certs/computer
      TRESTLE_AUTH_ADDR: auth:7421
      TRESTLE_RUNNER_ADDR: runner:7421
      TRESTLE_KEEP_BROWSER:
      TRESTLE_MAX_SESSIONS:
      TRESTLE_PAGE_TIMEOUT:
      TRESTLE_SESSION_LEASE:
    # What Chromium's own sandbox needs: user namespaces.
    security_opt: ["no-new-privileges:true", seccomp=unconfined, apparmor=unconfined]
    networks: [mesh, leases]
    volumes: ["certs-computer:/certs/computer:ro", "password-redis:/passwords/redis:ro"]
    depends_on:
      <<: [*after-certs, *after-passwords]
      redis: { condition: service_started }

  auth:
    <<: *service
    command: [serve, auth]
    environment:
      <<: [*served, *database]
      TRESTLE_CERTS: /certs/auth
      TRESTLE_RUNNER_ADDR: runner:7421
      TRESTLE_PUBLIC_URL: *public-url
      TRESTLE_VAULT_ADDR: http://vault:8200
      TRESTLE_VAULT_ROLE_ID: trestle
      TRESTLE_VAULT_SECRET_ID_FILE: /passwords/vault/password
      TRESTLE_ID_TOKEN_KEY_LIFETIME:
      TRESTLE_SSO_ALLOW:
    networks: [mesh, storage]
    volumes: ["certs-auth:/certs/auth:ro", "password-postgres:/passwords/postgres:ro", "password-vault:/passwords/vault:ro"]
    depends_on:
      <<: [*after-certs, *after-passwords]
      postgres: { condition: service_healthy }
      vault: { condition: service_healthy }

  worker:
    <<: *service
    command: [worker]
    deploy: { replicas: 2 }
    environment:
      <<: [*observed, *addresses]
      TRESTLE_CERTS: /certs/worker
      TRESTLE_ALLOW_METADATA:
      TRESTLE_CANCEL_GRACE:
      TRESTLE_FETCH_ALLOW:
      TRESTLE_IMAGE:
      TRESTLE_LABELS:
      TRESTLE_LONG_SLEEP:
      TRESTLE_MAX_COMPUTE:
      TRESTLE_MAX_CONCURRENCY:
      TRESTLE_MAX_FILE_SIZE:
      TRESTLE_MAX_LOOP_ITERATIONS:
      TRESTLE_MAX_MAP_ITEMS:
      TRESTLE_MAX_PROCESS_MEMORY:
      TRESTLE_MAX_PROCESSES:
      TRESTLE_MAX_RUN_DISK:
      TRESTLE_MAX_RUN_MEMORY:
      TRESTLE_MAX_RUNS:
      TRESTLE_MAX_WAITING:
      TRESTLE_MCP_TIMEOUT:
      # Unset, each replica counts on all of the machine's memory. Set it to one replica's share.
      TRESTLE_MEMORY:
      TRESTLE_MIN_FREE_DISK:
      TRESTLE_PARK_AFTER:
      TRESTLE_RUN_DISK:
      TRESTLE_RUN_MEMORY:
      TRESTLE_SEARCH_KEY:
      TRESTLE_SEARCH_URL:
      TRESTLE_SESSION_WAIT:
      TRESTLE_SETUP_CACHE:
      TRESTLE_SETUP_ENV:
      TRESTLE_SLOTS:
      TRESTLE_STORAGE_PATIENCE:
      TRESTLE_WARM_PROCESSES:
      TRESTLE_WORKSPACE_CACHE:
    # What bubblewrap needs: user namespaces, and a /proc that it may mount again.
    security_opt: ["no-new-privileges:true", seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    volumes: ["certs-worker:/certs/worker:ro"]
    depends_on:
      runner: { condition: service_healthy }
      auth: { condition: service_healthy }

  # Makes the authority once, and renews every certificate at each `up`.
  certs:
    <<: *image
    command: [certs, /certs, --host, "${GATEWAY_HOST:-localhost}", --host, 127.0.0.1]
    network_mode: none
    volumes:
      - certs-authority:/certs
      - certs-gateway:/certs/gateway
      - certs-runner:/certs/runner
      - certs-agentloop:/certs/agentloop
      - certs-artifact:/certs/artifact
      - certs-computer:/certs/computer
      - certs-auth:/certs/auth
      - certs-worker:/certs/worker
      - certs-operator:/certs/operator
      - certs-public:/certs/public

  passwords:
    <<: *image
    entrypoint: []
    command: [sh, /compose/passwords.sh, /passwords]
    environment:
      POSTGRES_PASSWORD:
      REDIS_PASSWORD:
      VAULT_PASSWORD:
      S3_PASSWORD:
    network_mode: none
    volumes:
      - ./deploy/compose:/compose:ro
      - password-postgres:/passwords/postgres
      - password-redis:/passwords/redis
      - password-vault:/passwords/vault
      - password-s3:/passwords/s3

  # Makes the org "default" once, and keeps its first owner key.
  owner:
    <<: *image
    entrypoint: []
    command:
      - sh
      - -c
      - umask 077; test -s /owner/key || { trestle orgs create default || trestle orgs key default; } > /owner/key
    environment:
      TRESTLE_CERTS: /certs/operator
      TRESTLE_AUTH_ADDR: auth:7421
    networks: [mesh]
    volumes: ["certs-operator:/certs/operator:ro", "owner:/owner"]
    depends_on:
      auth: { condition: service_healthy }

  bucket:
    <<: *image
    entrypoint: []
    command:
      - sh
      - -c
      - |
        password=$$(cat /passwords/s3/password) || exit
        s3() {
          curl --fail --silent --show-error --aws-sigv4 aws:amz:us-east-1:s3 --user "trestle:$$password" \
            --header x-amz-content-sha256:UNSIGNED-PAYLOAD "$$@" http://s3:8333/trestle
        }
        for _ in $$(seq 90); do s3 --head || s3 --request PUT && exit; sleep 1; done
        exit 1
    networks: [storage]
    volumes: ["password-s3:/passwords/s3:ro"]
    depends_on:
      <<: *after-passwords
      s3: { condition: service_started }

  postgres:
    image: postgres:18
    restart: unless-stopped
    user: postgres
    entrypoint: [sh, /compose/postgres.sh]
    command: [docker-entrypoint.sh, postgres]
    environment:
      POSTGRES_USER: trestle
      POSTGRES_PASSWORD_FILE: /passwords/postgres/password
    networks: [storage]
    volumes: ["postgres:/var/lib/postgresql", "./deploy/compose:/compose:ro", "password-postgres:/passwords/postgres:ro"]
    depends_on: *after-passwords
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trestle]
      interval: 5s
      start_period: 1m

  # Holds nothing that must last.
  redis:
    image: redis:8
    restart: unless-stopped
    entrypoint:
      - sh
      - -ec
      - |
        password=$$(cat /passwords/redis/password)
        exec docker-entrypoint.sh redis-server --save "" --requirepass "$$password"
    networks: [storage, leases]
    volumes: ["password-redis:/passwords/redis:ro"]
    depends_on: *after-passwords

  vault:
    image: hashicorp/vault:2.0.2 # 2.0.1 cannot execute without IPC_LOCK.
    restart: unless-stopped
    user: vault
    working_dir: /vault/file
    entrypoint: [sh, /compose/vault.sh]
    environment:
      VAULT_PASSWORD_FILE: /passwords/vault/password
      VAULT_ADDR: http://127.0.0.1:8200
      VAULT_LISTEN: 0.0.0.0:8200
    networks: [storage]
    volumes: ["vault:/vault/file", "./deploy/compose:/compose:ro", "password-vault:/passwords/vault:ro"]
    depends_on: *after-passwords
    healthcheck:
      test: [CMD, vault, status]
      interval: 5s
      start_period: 1m

  # Only its S3 gateway listens beyond the container.
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    stop_grace_period: 45s
    entrypoint:
      - sh
      - -ec
      - |
        password=$$(cat /passwords/s3/password)
        export AWS_SECRET_ACCESS_KEY="$$password" WEED_JWT_FILER_SIGNING_KEY="$$password"
        exec /entrypoint.sh "$$@"
      - sh
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: trestle
      AWS_EC2_METADATA_DISABLED: "true"
    networks: [storage]
    volumes: ["s3:/data", "password-s3:/passwords/s3:ro"]
    depends_on: *after-passwords

  jaeger:
    image: jaegertracing/jaeger:2.11.0
    restart: unless-stopped
    command: [--config, /compose/jaeger.yaml]
    networks: [mesh]
    ports: ["127.0.0.1:16686:16686"]
    volumes: ["jaeger:/tmp", "./deploy/compose:/compose:ro"]

networks:
  mesh:
  # Workers, and so runs, have no way into this one.
  storage: { internal: true }
  # Browsers run beside the computer service, and agentloop dials orgs' addresses, so they reach Redis and no other store.
  leases: { internal: true }

volumes:
  postgres:
  vault:
  s3:
  jaeger:
  owner:
  # One each, so that no container sees a password or a key that it has no use for.
  password-postgres:
  password-redis:
  password-vault:
  password-s3:
  certs-authority:
  certs-gateway:
  certs-runner:
  certs-agentloop:
  certs-artifact:
  certs-computer:
  certs-auth:
  certs-worker:
  certs-operator:
  certs-public:
