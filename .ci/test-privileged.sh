#!/usr/bin/env bash
# Runs each of the agent's ignored tests that this machine allows, and lists the rest. The reason for which a test is
# ignored names what it needs. One that is run here fails if its set-up does.
set -euo pipefail
cd "$(dirname "$0")/.."

is_root() { [ "$(id -u)" = 0 ]; }
may_mount() { is_root && unshare --mount true 2>/dev/null; }
own_cgroup="$(findmnt --noheadings --first-only --types cgroup2 --output TARGET || echo /none)"
own_cgroup+="$(sed -n 's/^0:://p' /proc/self/cgroup)"

has() {
  case $1 in
    "root") is_root ;;
    "the right to mount") may_mount ;;
    "Podman") may_mount && command -v podman >/dev/null ;;
    "a writable cgroup") [ -w "$own_cgroup" ] ;;
    "a delegated cgroup") is_root && [ -d /run/systemd/system ] && grep -qsw memory /sys/fs/cgroup/cgroup.controllers ;;
    *) echo "$0 does not know how to look for $1" >&2 && exit 1 ;;
  esac
}

host_tests() { cargo test --workspace --locked --test host "$@"; }

# Asked for without --ignored, each only prints its reason.
mapfile -t names < <(host_tests -- --list --ignored | sed -n 's/: test$//p')
[ ${#names[@]} -gt 0 ] || { echo "found no ignored test" >&2 && exit 1; }
reasons=$(host_tests -- --exact "${names[@]}")

together=() alone=() left=()
for name in "${names[@]}"; do
  need=$(sed -n "s/^test $name \.\.\. ignored, needs //p" <<<"$reasons")
  if ! has "$need"; then
    left+=("$name needs $need")
  elif [ "$need" = "a delegated cgroup" ]; then
    alone+=("$name")
  else
    together+=("$name")
  fi
done

[ ${#together[@]} = 0 ] || host_tests -- --ignored --exact "${together[@]}"
# Memory can be limited only by a process that has its cgroup to itself.
for name in "${alone[@]}"; do
  host_tests --config "target.'cfg(unix)'.runner = 'systemd-run --scope --quiet --property=Delegate=yes'" \
    -- --ignored --exact "$name"
done
[ ${#left[@]} = 0 ] || printf 'not run on this machine: %s\n' "${left[@]}"
