# FLAVOUR=gpu adds CUDA and cuDNN as wheels; the NVIDIA Container Toolkit brings the driver.
ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS build
ARG FLAVOUR=cpu
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && python3 -m venv /opt/boxscout
ENV PATH=/opt/boxscout/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY . .
# The GPU build of ONNX Runtime, which is the default on x86-64, contains CUDA code.
RUN if [ "$FLAVOUR" = gpu ]; then \
        pip install --constraint requirements.lock '.[cuda]'; \
    else \
        pip install --constraint requirements.lock . \
        && pip uninstall --yes onnxruntime-gpu \
        && pip install "$(grep -o '^onnxruntime==[^ ]*' requirements.lock)"; \
    fi

FROM ${BASE}
COPY --from=build /opt/boxscout /opt/boxscout
COPY docker/healthcheck.py /opt/healthcheck.py
# Published ports need every interface. The server then refuses to start without BOXSCOUT_API_KEY,
# BOXSCOUT_ALLOW_ANONYMOUS, or a loopback address in BOXSCOUT_PUBLISH.
ENV PATH=/opt/boxscout/bin:$PATH BOXSCOUT_HOST=0.0.0.0
USER 10001:10001
EXPOSE 8000 50051
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python3", "/opt/healthcheck.py"]
ENTRYPOINT ["boxscout"]
CMD ["serve"]
