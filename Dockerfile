# Untested: this file has not been through a Docker engine. It builds what `make dist` does.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /outbox ./cmd/outbox

# It has CA certificates and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /outbox /outbox
ENTRYPOINT ["/outbox"]
CMD ["relay"]
