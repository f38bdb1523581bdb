# Build from the repository's root: docker build -f docker/Dockerfile -t webhookd .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md /src/
COPY migrations /src/migrations
COPY webhookd /src/webhookd
RUN python -m venv --without-pip /opt/webhookd \
    && python -m pip --python /opt/webhookd/bin/python install --no-cache-dir "/src[postgres,apprise]"

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin webhookd \
    && install -d -o webhookd -m 0700 /var/lib/webhookd
COPY --from=build /opt/webhookd /opt/webhookd
COPY docker/config/webhookd.yaml /etc/webhookd/webhookd.yaml
ENV PATH=/opt/webhookd/bin:$PATH \
    WEBHOOKD_CONFIG=/etc/webhookd/webhookd.yaml \
    WEBHOOKD_STATE_DIR=/var/lib/webhookd
USER 10001
VOLUME /var/lib/webhookd
EXPOSE 8655
# http.client, unlike urllib, pays no heed to a proxy set for the deliveries.
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8655); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["webhookd"]
CMD ["serve", "--listen", "0.0.0.0:8655"]
