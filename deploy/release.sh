#!/usr/bin/env bash
# Builds target/regnal-VERSION-ARCH-linux[-cuda].tar.gz, and runs the demo from it. Usage: deploy/release.sh [cuda]
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --release --locked ${1:+--features "$1"}
name=$(target/release/regnal --version | tr ' ' -)-$(uname -m)-linux${1:+-$1}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir -p "$stage/$name"/{completions,deploy} "$stage/trial"
install -s target/release/regnal "$stage/$name"
cp -r README.md LICENSE docs "$stage/$name"
cp deploy/regnal.service "$stage/$name/deploy"
for shell in bash fish zsh; do
    target/release/regnal completions "$shell" >"$stage/$name/completions/regnal.$shell"
done
tar -czf "target/$name.tar.gz" --sort=name --owner=0 --group=0 -C "$stage" "$name"

tar -xzf "target/$name.tar.gz" -C "$stage/trial"
(cd "$stage/trial" && "$name/regnal" demo --no-serve >/dev/null)
cd target
sha256sum "$name.tar.gz" | tee "$name.tar.gz.sha256"
