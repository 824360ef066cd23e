#!/usr/bin/env bash
# Builds the release archive in dist/. The arguments are the architectures of AWS to build for, this machine's first.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
name=spillway-$version-linux-$(uname -m)
root=dist/$name
rm -rf "$root"
mkdir -p "$root/bin" "$root/share/spillway"

binaries=(--bin spillway --bin spillway-agent)
for function in functions/*/; do
  binaries+=(--bin "$(basename "$function")")
done

for architecture in "$@"; do
  programs=$root/lib/spillway/$architecture
  flags=(--release --workspace --locked --lambda-dir "$programs")
  [ "$architecture" = arm64 ] && flags+=(--arm64)
  cargo lambda build "${flags[@]}" "${binaries[@]}"
  [ -e "$root/bin/spillway" ] || mv "$programs/spillway/bootstrap" "$root/bin/spillway"
  rm -r "$programs/spillway"
  # Terraform cannot make a zip without a second provider.
  for function in functions/*/; do
    (cd "$programs/$(basename "$function")" && python3 -m zipfile --create bootstrap.zip bootstrap)
  done
done

ln -s "../lib/spillway/$1/spillway-agent/bootstrap" "$root/bin/spillway-agent"
cp -r LICENSE README.md CONTRIBUTING.md docs examples infra schemas "$root/share/spillway"
tar --create --gzip --owner=0 --group=0 --file "$root.tar.gz" --directory dist "$name"
echo "$root.tar.gz"
