#!/bin/sh
# Sent by `spillway run --uv`. It runs a command in the Python environment that its folder declares.
# Arguments: the file that declares it, a name for the environment, and the command.
set -eu
source=$1 name=$2
shift 2
cache=$SPILLWAY_CACHE_DIR
export UV_CACHE_DIR="${UV_CACHE_DIR:-$cache/uv}" UV_PYTHON_INSTALL_DIR="${UV_PYTHON_INSTALL_DIR:-$cache/python}"

say() {
  echo "[spillway] $1" >&2
}

fail() {
  say "$1"
  exit 125
}

command -v flock >/dev/null || fail "--uv needs the program flock, which this worker or image lacks"

if ! command -v uv >/dev/null; then
  (
    flock 9
    [ ! -e "$cache/tool/ready" ] || exit 0
    say "installing uv"
    python3 -m pip install --quiet --no-cache-dir --upgrade --target "$cache/tool" uv==0.14.0 && touch "$cache/tool/ready"
  ) 9>"$cache/tool.lock" || fail "there is no uv here, and pip cannot install it; add it to the image or to the pool's setup"
  PATH=$PATH:$cache/tool/bin
fi

# The folder's own package is installed in the environment, so a command holds its copy for as long as it runs. Those
# that run side by side have one each, all linked to the same files.
copy=0
until exec 9>"$cache/$name.$copy.lock" && flock -n 9; do
  [ $? = 1 ] || fail "cannot lock a file in $cache"
  copy=$((copy + 1))
done
environment=$cache/$name.$copy
export VIRTUAL_ENV="$environment" UV_PROJECT_ENVIRONMENT="$environment"

quiet=--quiet
if [ ! -e "$environment/ready" ]; then
  say "building the environment of $source"
  rm -rf "$environment"
  quiet=--no-progress
fi
if [ "$source" = requirements.txt ]; then
  { [ -e "$environment/ready" ] || uv venv --quiet "$environment"; } && uv pip install "$quiet" --exact --requirement "$source"
else
  # Versions are chosen once, also for a project that has no lock file.
  [ -e uv.lock ] || [ ! -e "$environment/uv.lock" ] || cp "$environment/uv.lock" .
  uv sync "$quiet" && cp uv.lock "$environment/"
fi || fail "uv cannot build the environment of $source"
touch "$environment/ready"

PATH=$environment/bin:$PATH
exec "$@"
