# export AFTERPULL_ADMIN_KEYS=$(openssl rand -hex 24)
# docker compose -f deploy/compose.yaml up --build
name: afterpull

services:
  afterpull:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      AFTERPULL_STORE: redis://redis:6379
      AFTERPULL_WORKERS: ${AFTERPULL_WORKERS:-2}
      AFTERPULL_ADMIN_KEYS: ${AFTERPULL_ADMIN_KEYS:?set it to a key of 16 characters or more}
      AFTERPULL_CLIENT_KEYS: ${AFTERPULL_CLIENT_KEYS:-}
      AFTERPULL_READER_KEYS: ${AFTERPULL_READER_KEYS:-}
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, store]
    depends_on:
      redis:
        condition: service_healthy
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s
    restart: unless-stopped

  redis:
    image: redis:7.4-alpine
    # Every write is on disk before it is acknowledged. When memory is full, writes are refused and nothing is evicted.
    command: >-
      redis-server --appendonly yes --appendfsync always
      --maxmemory ${REDIS_MAXMEMORY:-1gb} --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    networks: [store]
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 150
    restart: unless-stopped

networks:
  store:
    internal: true

volumes:
  redis:
