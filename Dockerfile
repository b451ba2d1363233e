FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY grafana/dashboards grafana/dashboards
COPY deploy/prometheus/rules.yml deploy/prometheus/rules.yml
COPY docs/alerts.md docs/alerts.md
RUN python -m venv --without-pip /opt/agentfuel \
 && pip --python /opt/agentfuel/bin/python install --no-cache-dir ".[postgres]"

FROM python:3.13-slim
# A new named volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --home-dir /data --no-create-home agentfuel && install -d -o agentfuel /data
COPY --from=build /opt/agentfuel /opt/agentfuel
ENV PATH=/opt/agentfuel/bin:$PATH AGENTFUEL_LISTEN=0.0.0.0:9464
USER 10001
WORKDIR /data
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
  CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/-/ready')"]
ENTRYPOINT ["agentfuel"]
CMD ["serve"]
