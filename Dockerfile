# One image for every service and for the worker.
#
# A worker confines runs with bubblewrap. That takes no capability and no root,
# but the container must be allowed to make user namespaces and to mount /proc:
#
#   docker run --init --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
#     --security-opt systempaths=unconfined IMAGE worker ...
#
# The computer service needs the first two for Chromium's sandbox, and the other
# services none. See "The worker's container" in docs/operations.md.

FROM golang:1.26-bookworm AS build
WORKDIR /src
ENV CGO_ENABLED=0 GOWORK=off
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN --mount=type=cache,target=/root/.cache/go-build go build -trimpath -tags grpcnotrace -ldflags=-s -o /trestle ./cmd/trestle

FROM node:22-bookworm-slim
# g++, make and python3 compile the npm packages that have no binary for the worker.
RUN apt-get update \
  && apt-get install --yes --no-install-recommends bubblewrap ca-certificates curl git g++ make python3 python3-venv \
    chromium fonts-dejavu-core openbox xvfb \
  && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the directory that it is first mounted on.
RUN useradd --uid 10001 --user-group --create-home trestle \
  && install -d -o trestle -g trestle /owner /certs /passwords/postgres /passwords/redis /passwords/vault /passwords/s3 \
  && cd /certs \
  && install -d -o trestle -g trestle gateway runner agentloop artifact computer auth worker operator public
COPY --from=build /trestle /usr/local/bin/trestle
USER 10001:10001
WORKDIR /home/trestle
EXPOSE 7420 7421 7429
ENTRYPOINT ["trestle"]
CMD ["--help"]
