# PostgreSQL, Redis and a relay, for development: docker compose up
# Untested: this file has not been through a Docker engine.
x-outbox: &outbox
  build: .
  environment:
    OUTBOX_DATABASE_URL: postgres://postgres:postgres@postgres/postgres?sslmode=disable
    OUTBOX_BROKER_URL: redis://redis

services:
  postgres:
    image: postgres:18
    environment: {POSTGRES_PASSWORD: postgres}
    ports: ["127.0.0.1:5432:5432"]
    # Over TCP, since the image first starts a server on its socket alone.
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1], interval: 1s, retries: 60}

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 1s, retries: 60}

  migrate:
    <<: *outbox
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  relay:
    <<: *outbox
    command: [relay, --listen, ":9464"]
    ports: ["127.0.0.1:9464:9464"]
    restart: unless-stopped
    # A clean stop takes at worst the publish timeout plus five seconds.
    stop_grace_period: 20s
    depends_on:
      migrate: {condition: service_completed_successfully}
      redis: {condition: service_healthy}
