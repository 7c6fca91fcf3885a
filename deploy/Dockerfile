# From the checkout's root: docker build -f deploy/Dockerfile -t easgd:0.1.0 .
FROM debian:12-slim AS build
COPY . /src
WORKDIR /src
RUN ./run package deb

FROM debian:12-slim
COPY --from=build /src/dist /tmp/dist
# Fashion-MNIST is for a first job, from /usr/share/easgd/configs.
RUN apt-get update && \
    apt-get install -y --no-install-recommends /tmp/dist/*.deb ca-certificates \
      dataset-fashion-mnist && \
    rm -rf /tmp/dist /var/lib/apt/lists/* && \
    install -d -o 65532 -g 65532 /data
USER 65532:65532
WORKDIR /data
CMD ["easgd", "--help"]
