# A whole fleet on one host. See docs/operating/hosting.md.
#
#   (umask 077; echo "REDIS_PASSWORD=$(openssl rand -hex 32)" >> .env)
#   docker compose up --build --detach --scale worker=3
#   docker compose logs coordinator       # has the link to the console

x-fleet: &fleet
  build: .
  init: true
  restart: unless-stopped
  environment: &environment
    FLEET_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
  depends_on:
    redis:
      condition: service_healthy

x-often: &often
  interval: 15s
  timeout: 10s
  retries: 3
  start_period: 30s

services:
  redis:
    image: redis:8-alpine
    user: redis
    restart: unless-stopped
    environment:
      # redis-cli reads this too.
      REDISCLI_AUTH: ${REDIS_PASSWORD:?make one with the first command at the top of docker-compose.yml}
    # The settings come from standard input, since any user of the host can see a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        port 6379
        requirepass "$$REDISCLI_AUTH"
        dir /data
        appendonly yes
        appendfsync everysec
        # When it is full, submits fail and workers go on draining. Any eviction could drop jobs.
        maxmemory 512mb
        maxmemory-policy noeviction
        END
    volumes:
      - redis:/data
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    healthcheck:
      # With -e it fails while Redis is still loading its data. After each start it also has the append-only file
      # rewritten once, in case a crash cut that short: see docs/operating/redis.md.
      test:
        - CMD-SHELL
        - >-
          cli="redis-cli -e -h 127.0.0.1 -p 6379"; $$cli ping &&
          { $$cli info persistence | grep -q '^aof_rewrites:[1-9]' || $$cli bgrewriteaof; }
      interval: 2s
      timeout: 2s
      retries: 5
      start_period: 60s

  worker:
    <<: *fleet
    command: fleet-worker primes:app --slots 2 --grace 25s
    # The worker's --grace, and time to put unfinished jobs back.
    stop_grace_period: 45s
    healthcheck:
      <<: *often
      # Healthy while Redis lists a heartbeat from this container.
      test:
        - CMD-SHELL
        - >-
          fleet workers list --json | grep -qF "\"host\": \"$$(uname -n)\""

  coordinator:
    <<: *fleet
    # The port is the same inside and outside, so that the link which it prints works on the host.
    command: fleet coordinator --host 0.0.0.0 --port ${CONSOLE_PORT:-8765}
    environment:
      <<: *environment
      # Both are optional. See docs/operating/console.md.
      FLEET_CONSOLE_TOKEN: ${FLEET_CONSOLE_TOKEN:-}
      FLEET_METRICS_TOKEN: ${FLEET_METRICS_TOKEN:-}
    ports:
      - 127.0.0.1:${CONSOLE_PORT:-8765}:${CONSOLE_PORT:-8765}
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:${CONSOLE_PORT:-8765}/healthz', timeout=5)

  producer:
    <<: *fleet
    command: python primes.py
    healthcheck:
      <<: *often
      # Healthy while it can reach Redis.
      test: [CMD, fleet, status]

volumes:
  redis:
