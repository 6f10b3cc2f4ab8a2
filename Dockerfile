FROM python:3.13-slim AS build
# "[registry]" adds Avro, Protobuf and JSON Schema through a Schema Registry.
ARG EXTRAS=""
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/tickstats \
    && TICKSTATS_COMPILED=1 pip --python /opt/tickstats/bin/python \
        install --no-cache-dir -c constraints.txt ".${EXTRAS}"

FROM python:3.13-slim
COPY --from=build /opt/tickstats /opt/tickstats
ENV PATH=/opt/tickstats/bin:$PATH PYTHONUNBUFFERED=1 TICKSTATS_HOST=0.0.0.0 TICKSTATS_COMPILED=1
# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["tickstats"]
CMD ["serve"]
