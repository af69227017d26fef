#!/bin/bash
# Installs what the build needs, builds, checks this machine, and prints the path of the report.
# Its exit code is the verdict.
#
#   share/quickstart.sh [RUN_DIR]
set -euo pipefail
checkout=$(dirname "$(readlink -f "$0")")/..
run_dir=${1:-cvs-runs/$(date -u +%Y%m%dT%H%M%SZ)}
# shellcheck source=share/prerequisites.sh
. "$checkout/share/prerequisites.sh"

install_build_tools || exit 2
cargo build --manifest-path "$checkout/Cargo.toml" --locked --profile quick --bins || exit 2

cvs=${CARGO_TARGET_DIR:-$checkout/target}/quick/cvs
# The second report covers both suites.
"$cvs" run hostcheck --out "$run_dir" >/dev/null || [ $? -ne 2 ] || exit 2
exec "$cvs" run fabric --out "$run_dir"
