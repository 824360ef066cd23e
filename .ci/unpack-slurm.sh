#!/usr/bin/env bash
# Unpacks the distribution's Slurm, and whatever it needs that this machine lacks, into a folder. Nothing is installed.
set -euo pipefail
into=${1:?name a folder}
rm -rf "$into"
mkdir -p "$into/debs/partial" "$into/lists/partial"

apt=(apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" -o "Dir::State::Lists=$into/lists"
  -o "Dir::Cache=$into/debs" -o "Dir::Cache::Archives=$into/debs")
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --reinstall --no-install-recommends \
  slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libnss-wrapper
for deb in "$into"/debs/*.deb; do dpkg-deb --extract "$deb" "$into"; done
rm -rf "$into/debs" "$into/lists"

# A daemon tells by its own name which it is, and Debian's have a suffix.
for daemon in slurmctld slurmd slurmstepd; do
  [ ! -e "$into/usr/sbin/$daemon-wlm" ] || mv "$into/usr/sbin/$daemon-wlm" "$into/usr/sbin/$daemon"
done
