# docker build --build-arg VERSION="$(git describe --tags --always)" -t handoff .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/handoff ./cmd/handoff

# It has CA certificates, time zones and a user without privileges, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/handoff /usr/local/bin/handoff
COPY LICENSE /usr/share/doc/handoff/LICENSE
# By number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
WORKDIR /home/nonroot
ENTRYPOINT ["/usr/local/bin/handoff"]
