#!/bin/bash
# For Prolog= and HealthCheckProgram= in slurm.conf: drains a node that fails its host checks, and says why.
# Slurm gives it no PATH, so copy it and set these three.
cvs_bin=/opt/cvs/bin
config=/etc/cvs/host_config.json
PATH=/usr/local/bin:/usr/bin:/bin

[ -e "$config" ] || config=
reason=$("$cvs_bin/cvs-hostcheck" --brief --timeout 20 ${config:+--config "$config"} 2>&1)
status=$?
[ $status = 0 ] || logger --tag cvs -- "$reason" 2>/dev/null
# What could not be checked, or a bad config, would drain healthy nodes.
[ $status = 1 ] || exit 0

node=${SLURMD_NODENAME:-$(hostname -s)}
[ -n "$(sinfo -hRa -n "$node")" ] || scontrol update nodename="$node" state=drain reason="cvs: $reason"
exit 1
