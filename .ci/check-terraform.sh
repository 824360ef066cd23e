#!/usr/bin/env bash
# Checks infra/terraform with the OpenTofu and the provider in the folder given.
set -euo pipefail
tools=$1
cd "$(dirname "$0")/../infra/terraform"

TF_DATA_DIR=$(mktemp -d)
export TF_DATA_DIR TF_CLI_CONFIG_FILE=/dev/null
trap 'rm -rf "$TF_DATA_DIR" .terraform.lock.hcl' EXIT

"$tools/bin/tofu" fmt -check -diff
"$tools/bin/tofu" init -backend=false -input=false -plugin-dir "$tools/plugins" >/dev/null
"$tools/bin/tofu" validate -no-color
