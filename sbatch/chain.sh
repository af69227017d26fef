#!/bin/bash
# Submits host checks, the fabric test, RCCL and the report as a chain of jobs, into one run directory.
# Copy it and edit the list of jobs. $CVS_CONFIG names a config, and $CVS_PROFILE a profile for RCCL.
# A copy outside the checkout needs $CVS_SHARE, the path of share/. Slurm drops a job that cannot end by
# $CVS_DEADLINE (default now+24hours), so a node that stays down delays the report by at most that long.
#
#   sbatch/chain.sh NODES RUN_DIR [FLAGS FOR sbatch]
#   sbatch/chain.sh 'node[01-08]' ~/acceptance -p PARTITION -A ACCOUNT
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 NODES RUN_DIR [FLAGS FOR sbatch]" >&2; exit 2; }
share=${CVS_SHARE:-$(dirname "$(readlink -f "$0")")/../share}
cvs=${CVS_HOME:+$CVS_HOME/bin/cvs}
cvs=${cvs:-$share/cvs}
# Every job must have the same nodes, so they are named and not counted.
nodes=$1 count=$(scontrol show hostnames "$1" | wc -l) run=$(realpath -m "$2")
shift 2
site=("$@")
arguments=(--out "$run" ${CVS_CONFIG:+--config "$(realpath -e "$CVS_CONFIG")"})

# Defaults of a user's that would break the chain.
unset SBATCH_WAIT SBATCH_ARRAY_INX SBATCH_EXPORT SBATCH_ERROR

# submit NAME FLAG...: starts once the job before it has ended, however that was.
submit() {
    local reply
    reply=$(sbatch --parsable ${job:+"--dependency=afterany:$job"} --output="${run//%/%%}/$1.log" "${site[@]}" "${@:2}") ||
        { echo "$1: not submitted" >&2; status=3; return; }
    job=${reply%%;*}
    echo "$1: job $job"
}

# With this, a suite whose job never ran makes the report incomplete.
"$cvs" expect hostcheck fabric rccl --out "$run"
job='' status=0
for suite in hostcheck fabric rccl_multinode; do
    # Slurm drops a job that cannot end by its deadline, so a node that stays down does not hold up the report.
    # With --no-kill, a job whose first node has died would run on until its time limit.
    submit "$suite" --nodelist="$nodes" --nodes="$count" --deadline="${CVS_DEADLINE:-now+24hours}" --no-kill=off \
        "$share/$suite.sbatch" "${arguments[@]}"
done
submit report --job-name=cvs-report --nodes=1 --time=15 --wrap="$(printf '%q ' "$cvs" report "$run")"
echo "The verdict will be in $run/report.log, and the page in $run/report.html."
exit $status
