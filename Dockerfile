# Fleet with a sample app. For your own, replace the last COPY and the command. See docs/operating/hosting.md.
FROM python:3.13-slim AS build
RUN python -m venv /opt/venv
WORKDIR /src
COPY pyproject.toml README.md _fleet_reaper.py _fleet_start.py ./
COPY fleet fleet
COPY lua lua
RUN /opt/venv/bin/pip install --no-cache-dir .

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home fleet
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
COPY examples/primes.py ./
# A number, so that Kubernetes can tell that it is not root.
USER 10001
CMD ["fleet-worker", "primes:app"]
