# The stream's three roles, without the training libraries. BASE is any image with Python 3.14 and venv.
ARG BASE=python:3.14-slim
FROM ${BASE} AS build
# [gpu] for a CUDA worker.
ARG EXTRAS=""
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/flesim \
    && /opt/flesim/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM ${BASE}
# A named volume takes the owner of the folder that it is first mounted on.
RUN useradd --uid 10001 --create-home flesim && install -d -o flesim -g flesim /data /cache
COPY --from=build /opt/flesim /opt/flesim
ENV PATH=/opt/flesim/bin:$PATH XDG_CACHE_HOME=/cache MPLCONFIGDIR=/cache/matplotlib PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["flesim"]
CMD ["run"]
