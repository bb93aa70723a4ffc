# The whole stack. docs/deployment.md says how to make the secrets and the first API key.
name: kinfold

x-kinfold: &kinfold
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Further KINFOLD_* settings go in the same file as the secrets.
  env_file:
    - path: .env
      required: false
  environment:
    KINFOLD_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    KINFOLD_DATABASE_URL: postgresql://kinfold:${POSTGRES_PASSWORD:?set it in .env}@postgres/kinfold
    KINFOLD_STORAGE_URL: s3://kinfold
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ACCESS_KEY_ID: kinfold
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
    s3: {condition: service_healthy}

x-probe: &probe
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 2m

services:
  api:
    <<: *kinfold
    command: [api, --host, 0.0.0.0]
    ports: ["${PUBLISH:-127.0.0.1:8000}:8000"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]

  worker:
    <<: *kinfold
    command: [worker]
    healthcheck:
      <<: *probe
      test: [CMD-SHELL, "find /data/workers -name alive -mmin -1 | grep -q ."]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: kinfold
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      <<: *probe
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, kinfold]

  # SQL owns all state, so Redis saves nothing.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      <<: *probe
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  # Of SeaweedFS's ports only S3's asks for credentials, and the option that opens it also opens a gRPC port that takes
  # new identities from anyone. So this container has no network, and `s3` relays to its S3 socket.
  storage:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    network_mode: none
    command:
      - server
      - -s3
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.localSocket=/tmp/s3.sock
      - -s3.port.iceberg=0
      - -volume.max=0
      - -master.volumeSizeLimitMB=1024
      - -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: kinfold
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}
    volumes: ["storage:/data", "sockets:/tmp"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  s3:
    image: alpine/socat:1.8.0.3
    restart: unless-stopped
    command: ["TCP-LISTEN:8333,fork,reuseaddr,nodelay,backlog=512", "UNIX-CONNECT:/sockets/s3.sock"]
    volumes: ["sockets:/sockets"]
    depends_on:
      storage: {condition: service_healthy}
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

volumes:
  database:
  sockets:
  storage:
