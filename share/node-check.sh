#!/bin/bash
# For Prolog= and HealthCheckProgram= in slurm.conf: drains a node that fails its host checks, and says why.
# Slurm gives it no PATH, so copy it and set these.
cvs_bin=/opt/cvs/bin
config=/etc/cvs/host_config.json
PATH=/usr/local/bin:/usr/bin:/bin
# The most nodes that may be drained for a reason of ours: a number, or a share of the partition.
max_drained=5%
# The ledger of cvs patrol, if the checks are to go into it.
state=

[ -e "$config" ] || config=
run=${state:+$(mktemp -d)}
reason=$("$cvs_bin/cvs-hostcheck" --brief --timeout 20 ${config:+--config "$config"} ${run:+--out "$run"} 2>&1)
status=$?
log() { logger --tag cvs -- "$1" 2>/dev/null; }
[ $status = 0 ] || log "$reason"
if [ -n "$run" ]; then
    # A shared file system that hangs must not hold up the job.
    said=$(timeout -s KILL 5 "$cvs_bin/cvs" record "$run" --state "$state" 2>&1) || { log "not recorded: $said"; state=; }
    rm -rf "$run"
fi
# What could not be checked, or a bad config, would drain healthy nodes.
[ $status = 1 ] || exit 0

node=${SLURMD_NODENAME:-$(hostname -s)}
said=$("$cvs_bin/cvs" drain "$node" --reason "$reason" --max-drained "$max_drained" ${state:+--state "$state"} 2>&1) && exit 1
# Slurm itself drains a node whose prolog fails, and knows no cap.
log "$said"
exit 0
