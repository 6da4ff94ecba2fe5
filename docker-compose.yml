# The whole mesh on one host: `docker compose up --detach --wait`.
# docs/operations.md says how to reach it, and which passwords to put in .env.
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

x-observed: &observed
  TRESTLE_ADMIN_LISTEN: ":7429"
  TRESTLE_LOG_FORMAT: json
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

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:-change-me-redis}@redis:6379

x-database-url: &database-url postgres://trestle:${POSTGRES_PASSWORD:-change-me-postgres}@postgres:5432/trestle?sslmode=disable

x-s3-key: &s3-key
  AWS_ACCESS_KEY_ID: trestle
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:-change-me-s3}
  AWS_EC2_METADATA_DISABLED: "true"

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
      <<: *served
      TRESTLE_CERTS: /certs/runner
      TRESTLE_AUTH_ADDR: auth:7421
      TRESTLE_ARTIFACT_ADDR: artifact:7421
      TRESTLE_DATABASE_URL: *database-url
      TRESTLE_REDIS_URL: *redis-url
      TRESTLE_PUBLIC_URL: https://${GATEWAY_HOST:-localhost}:7420
    networks: [mesh, storage]
    volumes: ["certs-runner:/certs/runner:ro"]
    depends_on:
      <<: *after-certs
      postgres: { condition: service_healthy }
      redis: { condition: service_started }

  agentloop:
    <<: *service
    command: [serve, agentloop]
    deploy: { replicas: 2 }
    environment:
      <<: *served
      TRESTLE_CERTS: /certs/agentloop
      TRESTLE_AUTH_ADDR: auth:7421
      TRESTLE_RUNNER_ADDR: runner:7421
      # Passed on from the shell or .env, where set.
      TRESTLE_MODEL:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      GEMINI_API_KEY:
      GEMINI_BASE_URL:
      AZURE_OPENAI_API_KEY:
      AZURE_OPENAI_ENDPOINT:
      OPENAI_API_VERSION:
      AWS_BEARER_TOKEN_BEDROCK:
      AWS_REGION:
      TRESTLE_INFERENCE_ALLOW:
      TRESTLE_MODEL_CONTEXT_WINDOW:
      TRESTLE_OPENAI_API:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
    volumes: ["certs-agentloop:/certs/agentloop:ro"]

  artifact:
    <<: *service
    command: [serve, artifact]
    environment:
      <<: [*served, *s3-key]
      TRESTLE_CERTS: /certs/artifact
      TRESTLE_AUTH_ADDR: auth:7421
      TRESTLE_RUNNER_ADDR: runner:7421
      TRESTLE_DATABASE_URL: *database-url
      TRESTLE_BUCKET_URL: s3://trestle?region=us-east-1&endpoint=http://s3:8333&use_path_style=true
    networks: [mesh, storage]
    volumes: ["certs-artifact:/certs/artifact:ro"]
    depends_on:
      <<: *after-certs
      bucket: { condition: service_completed_successfully }
      postgres: { condition: service_healthy }

  computer:
    <<: *service
    command: [serve, computer]
    deploy: { replicas: 2 }
    environment:
      <<: *served
      TRESTLE_CERTS: /certs/computer
      TRESTLE_AUTH_ADDR: auth:7421
      TRESTLE_RUNNER_ADDR: runner:7421
      TRESTLE_REDIS_URL: *redis-url
    # What Chromium's own sandbox needs: user namespaces.
    security_opt: ["no-new-privileges:true", seccomp=unconfined, apparmor=unconfined]
    networks: [mesh, leases]
    volumes: ["certs-computer:/certs/computer:ro"]
    depends_on:
      <<: *after-certs
      redis: { condition: service_started }

  auth:
    <<: *service
    command: [serve, auth]
    environment:
      <<: *served
      TRESTLE_CERTS: /certs/auth
      TRESTLE_RUNNER_ADDR: runner:7421
      TRESTLE_DATABASE_URL: *database-url
      TRESTLE_PUBLIC_URL: https://${GATEWAY_HOST:-localhost}:7420
      TRESTLE_VAULT_ADDR: http://vault:8200
      TRESTLE_VAULT_ROLE_ID: trestle
      TRESTLE_VAULT_SECRET_ID: ${VAULT_PASSWORD:-change-me-vault}
    networks: [mesh, storage]
    volumes: ["certs-auth:/certs/auth:ro"]
    depends_on:
      <<: *after-certs
      postgres: { condition: service_healthy }
      vault: { condition: service_healthy }

  worker:
    <<: *service
    command: [worker]
    deploy: { replicas: 2 }
    environment:
      <<: [*observed, *addresses]
      TRESTLE_CERTS: /certs/worker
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
        s3() {
          curl --fail --silent --show-error --aws-sigv4 aws:amz:us-east-1:s3 --user "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY" \
            --header x-amz-content-sha256:UNSIGNED-PAYLOAD "$$@" http://s3:8333/trestle
        }
        for _ in $$(seq 90); do s3 --head || s3 --request PUT && exit; sleep 1; done
        exit 1
    environment: *s3-key
    networks: [storage]
    depends_on: [s3]

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: trestle
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-change-me-postgres}
    networks: [storage]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trestle]
      interval: 5s
      start_period: 1m

  # Holds nothing that must last.
  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:-change-me-redis}"]
    networks: [storage, leases]

  vault:
    image: hashicorp/vault:2.0.1
    restart: unless-stopped
    user: vault
    working_dir: /vault/file
    entrypoint: [sh, /compose/vault.sh]
    environment:
      VAULT_PASSWORD: ${VAULT_PASSWORD:-change-me-vault}
      VAULT_ADDR: http://127.0.0.1:8200
      VAULT_LISTEN: 0.0.0.0:8200
    networks: [storage]
    volumes: ["vault:/vault/file", "./deploy/compose:/compose:ro"]
    healthcheck:
      test: [CMD, vault, status]
      interval: 5s
      start_period: 1m

  # Only its S3 gateway listens beyond the container.
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    stop_grace_period: 45s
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
      <<: *s3-key
      WEED_JWT_FILER_SIGNING_KEY: ${S3_PASSWORD:-change-me-s3}
    networks: [storage]
    volumes: ["s3:/data"]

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
  # Browsers run beside the computer service, so it reaches Redis and no other store.
  leases: { internal: true }

volumes:
  postgres:
  vault:
  s3:
  jaeger:
  owner:
  # One each, so that no container sees another's key.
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
