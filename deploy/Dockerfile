# From the repository's root: docker build -f deploy/Dockerfile -t afterpull .
# BASE may be any image with Python 3.11 or later, and pip.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/afterpull UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
RUN python3 -m pip install --no-cache-dir --target /opt/uv uv==0.13.15
WORKDIR /source
# The dependencies are a layer of their own, which a change to the code does not rebuild.
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --frozen --no-dev --no-install-project
COPY README.md LICENSE ./
COPY policies policies
COPY service service
RUN /opt/uv/bin/uv sync --frozen --no-dev --no-editable

FROM ${BASE}
COPY --from=build /opt/afterpull /opt/afterpull
RUN install --directory --owner 10001 --group 10001 /data
# A decision's arrays are small: more maths threads would only fight over the CPU limit.
ENV PATH=/opt/afterpull/bin:$PATH AFTERPULL_HOST=0.0.0.0 AFTERPULL_PORT=8000 OMP_NUM_THREADS=1
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s CMD ["python", "-c", \
  "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['AFTERPULL_PORT'])); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["afterpull"]
CMD ["serve"]
