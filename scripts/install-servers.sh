#!/usr/bin/env bash
# Installs whichever test servers are missing. internal/testing/servers looks in the same places.
# With the argument "debezium" it adds Kafka Connect and Debezium.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

if [ -n "${OUTBOX_SERVERS_DIR:-}" ]; then
  cache=$OUTBOX_SERVERS_DIR
elif [ "$(id -u)" = 0 ]; then
  cache=/var/cache/outbox
else
  cache=$HOME/.cache/outbox
fi
umask 022 # As root, PostgreSQL runs under another account.
mkdir -p "$cache"
PATH=$cache/openjdk/bin:$cache/maven/bin:$cache/nodejs/bin:$PATH

# found PATTERN... succeeds if any is a program in PATH or matches a file.
found() {
  for pattern; do
    if command -v "$pattern" >/dev/null || compgen -G "$pattern" >/dev/null; then return 0; fi
  done
  return 1
}

need_apt() {
  if ! found apt-get; then
    echo "$1 is missing and there is no apt-get: install it with your package manager" >&2
    exit 1
  fi
}

from_debian() {
  need_apt "$1"
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if [ "$(id -u)" != 0 ]; then
    found sudo || { echo "$1 is missing: install it as root, or put micromamba in PATH" >&2 && exit 1; }
    as_root=(sudo "${as_root[@]}")
  fi
  echo "installing $1 with apt-get"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$1" >/dev/null
}

# fetch CONDA_PACKAGE DEBIAN_PACKAGE
fetch() {
  if found micromamba; then
    echo "installing $1 from conda-forge"
    micromamba create -y -q -p "$cache/$1" --override-channels -c conda-forge "$1"
  else
    from_debian "$2"
  fi
}

found "$cache/postgresql/bin/postgres" postgres '/usr/lib/postgresql/1[4-9]/bin/postgres' '/usr/pgsql-1[4-9]/bin/postgres' ||
  fetch postgresql postgresql
found "$cache/redis-server/bin/redis-server" redis-server || fetch redis-server redis-server
# Debian has Valkey only from version 13 on. Its lack should not keep the other tests from running.
found "$cache/valkey-server/bin/valkey-server" valkey-server || fetch valkey-server valkey-server ||
  echo "valkey-server is missing, so its test will fail: install it, or put micromamba in PATH" >&2
found "$cache/rabbitmq-server/lib/rabbitmq/sbin/rabbitmq-server" /usr/lib/rabbitmq/bin/rabbitmq-server ||
  fetch rabbitmq-server rabbitmq-server

# unpack DIRECTORY CHOICE... takes the first list of packages that Debian has, with the libraries that PgBouncer and MariaDB need.
# Installing it would need root, and start a server.
unpack() (
  need_apt "$2"
  echo "unpacking Debian's $2"
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  lists=$cache/apt-lists
  apt=(-qq -o "Dir::State::lists=$lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$lists/partial"
  apt-get "${apt[@]}" update
  for choice in "${@:2}"; do
    read -ra packages <<<"$choice"
    apt-get "${apt[@]}" download "${packages[@]}" 2>/dev/null && break
  done
  for archive in ./*.deb; do dpkg -f "$archive" Depends; done |
    { grep -oE 'lib(event|c-?ares|uring|aio|numa|pmem)[^ ,]*' || true; } | xargs -r apt-get "${apt[@]}" download
  for archive in ./*.deb; do dpkg -x "$archive" "$cache/$1"; done
)
# conda-forge has none of these.
found "$cache/pgbouncer/usr/sbin/pgbouncer" pgbouncer /usr/sbin/pgbouncer || unpack pgbouncer pgbouncer
found "$cache/prometheus/usr/bin/promtool" promtool || unpack prometheus promtool prometheus
found "$cache/nats/usr/sbin/nats-server" nats-server || unpack nats nats-server
found "$cache/mariadb/usr/sbin/mariadbd" /usr/sbin/mariadbd mariadbd ||
  unpack mariadb 'mariadb-server-core mariadb-server mariadb-client-core'
# Debian has no MySQL, and Ubuntu has.
found "$cache/mysql-server/bin/mysqld" "$cache/mysql-server/usr/sbin/mysqld" "${OUTBOX_MYSQLD:-/nonexistent}" ||
  if found micromamba; then fetch mysql-server ''; else unpack mysql-server mysql-server-core-8.0 mysql-server-core; fi

# For the console's tests in a browser.
found chromium chromium-browser google-chrome '/Applications/Google Chrome.app' || from_debian chromium

java -version 2>&1 | grep -E 'version "(1[7-9]|[2-9][0-9])' >/dev/null || fetch openjdk default-jre-headless

# Java from conda-forge has authorities of its own. Behind a company's proxy, Maven needs the system's.
trust_system_authorities() {
  local bundle=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} store=$cache/openjdk/system-authorities.p12
  [ -d "$cache/openjdk" ] && [ -f "$bundle" ] || return 0
  "$cache/openjdk/bin/openssl" pkcs12 -export -nokeys -jdktrust anyExtendedKeyUsage -in "$bundle" -out "$store" -passout pass:changeit
  export MAVEN_OPTS="-Djavax.net.ssl.trustStore=$store -Djavax.net.ssl.trustStorePassword=changeit ${MAVEN_OPTS:-}"
}

# jars NAME fetches the dependencies of NAME-pom.xml into the cache.
jars() {
  [ -d "$cache/$1/libs" ] && return
  found mvn || fetch maven maven
  trust_system_authorities
  echo "fetching the $1 jars with Maven"
  mvn -q -B -f "$here/$1-pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
    -DoutputDirectory="$cache/$1/partial" -DmarkersDirectory="$cache/$1/markers"
  mv "$cache/$1/partial" "$cache/$1/libs"
}
jars kafka
jars elasticmq
[ "${1:-}" != debezium ] || jars debezium

# For the Node.js example, and the tests that run BullMQ's own workers.
found npm || fetch nodejs npm
[ -d "$here/../examples/node/node_modules/bullmq5" ] || npm ci --silent --ignore-scripts --prefix "$here/../examples/node"
