#!/usr/bin/env bash
# Installs the last commit as a wheel (with pip) and from a git URL (with uv) into clean environments, and runs it:
# first read-only, as `nobody` without a usable home, then as the caller. It needs root, uv, and Pythons that
# `nobody` may run.
#
#     packaging/check-install.sh python3.11 python3.13
set -euo pipefail
[ $# -gt 0 ] && [ "$(id -u)" = 0 ] || { echo "usage, as root: $0 PYTHON..." >&2; exit 2; }
repository=$(git -C "$(dirname "$0")" rev-parse --path-format=absolute --git-common-dir)
commit=$(git -C "$(dirname "$0")" rev-parse HEAD)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"
unset PYTHONPATH VIRTUAL_ENV NETREEVE_CACHE NETREEVE_STATE XDG_CACHE_HOME XDG_STATE_HOME XDG_CONFIG_HOME

mkdir source
git -C "$repository" archive "$commit" | tar -x -C source
uv build -q --out-dir dist source  # the wheel is built from the source archive
rm -r source

# The arguments are the command's first words.
use() {
  local began=$SECONDS report story
  report=$("$@" analyze flows.pcap --protect 203.0.113.0/24 --json)
  grep -q '"dns-amplification"' <<<"$report"
  story=$("$@" demo --headless)
  for outcome in 'Verdict: helped' Rerouted Throttled 'The agents moved'; do grep -q "$outcome" <<<"$story"; done
  echo "ok in $((SECONDS - began)) s"
}

for python in "$@"; do
  for origin in git wheel; do
    place=$(mktemp -d -p "$work")
    chmod 755 "$place"
    cd "$place"
    name="$("$python" -V), $origin"
    if [ $origin = wheel ]; then
      "$python" -m venv env
      env/bin/pip install -q "$work"/dist/*.whl
      unusable_home=$place/missing
    else
      uv venv -q --python "$python" env
      uv pip install -q --python env --link-mode copy --compile-bytecode "git+file://$repository@$commit"
      unusable_home=$place/read-only
      mkdir -p read-only/.cache/netreeve
    fi
    mkdir home
    mkdir -m 1777 tmp
    netreeve=$place/env/bin/netreeve
    HOME=$place/home "$netreeve" example flows.pcap >/dev/null
    chmod a+r flows.pcap
    echo -n "$name, read-only, with a $(basename "$unusable_home") home: "
    use setpriv --reuid 65534 --regid 65534 --clear-groups env HOME="$unusable_home" TMPDIR="$place/tmp" "$netreeve"

    echo '[services]' >gateway.toml
    advice=$(! HOME=$place/home "$netreeve" check --config gateway.toml 2>&1)
    eval "${advice#*install it with: } -q"
    HOME=$place/home "$netreeve" check --config gateway.toml >/dev/null
    echo "$name: the named command installed the missing extra"

    mkdir -p home/.cache/netreeve
    cp -r tmp/netreeve-cache-65534/. home/.cache/netreeve  # to compile only once
    echo -n "$name, as the caller: "
    use env HOME="$place/home" "$netreeve"
    cd "$work"
    rm -r "$place"
  done
done
