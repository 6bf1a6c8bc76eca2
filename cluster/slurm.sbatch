#!/usr/bin/env bash
# Runs a pccore command on a Ray cluster of the job's nodes. Activate pccore's environment, then:
#   sbatch cluster/slurm.sbatch train /shared/train.zarr --out /shared/run --device cuda
# Five minutes before the time limit it writes a checkpoint and requeues itself, and so goes on until it is done.
#SBATCH --job-name=pccore
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=0
#SBATCH --exclusive
#SBATCH --time=12:00:00
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
set -euo pipefail

# Every node must see this folder, and only you may read it.
private=$(mktemp -d "$HOME/.pccore-$SLURM_JOB_ID-XXXXXX")
steps=()
# shellcheck disable=SC2317
finish() {
    kill "${steps[@]}" 2> /dev/null || true
    rm -rf "$private"
}
trap finish EXIT
python -c 'import secrets; print(secrets.token_hex(32))' > "$private/token"
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH="$private/token"
unset RAY_AUTH_TOKEN

# Ray asks the cloud's metadata addresses unless this file exists, and sends one report even with its statistics off.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' > ~/ray_bootstrap_config.yaml
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9

# Ray's processes live as long as their step. Ray reads none of Slurm's limits, and opens its own folder to everyone.
start_ray() {
    # shellcheck disable=SC2016
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -ec '
        scratch=$(mktemp -d /tmp/pccore-XXXXXX)
        echo "The logs of Ray on $HOSTNAME are in $scratch"
        ray start --temp-dir="$scratch/r" --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "$@"
        touch "$0"
        exec sleep infinity' "$private/up-$1" "${@:2}" &
    steps+=($!)
}
await_ray() {
    local deadline=$((SECONDS + 300))
    until [ -e "$private/up-$1" ]; do
        if ! kill -0 "$2" 2> /dev/null || ((SECONDS > deadline)); then
            echo "Error: Ray did not start on $1. Its messages are above." >&2
            exit 1
        fi
        sleep 1
    done
}

# This script runs on the first node, which becomes the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=$(getent ahostsv4 "${nodes[0]}" | awk '!/^127\./ && !found++ { print $1 }')
start_ray "${nodes[0]}" --head --node-ip-address="${head:?${nodes[0]} has no address but loopback}" --port=6379 \
    --dashboard-host=127.0.0.1
await_ray "${nodes[0]}" "${steps[0]}"
export RAY_ADDRESS="$head:6379"
for node in "${nodes[@]:1}"; do
    start_ray "$node" --address="$RAY_ADDRESS"
done
for i in "${!nodes[@]}"; do
    await_ray "${nodes[i]}" "${steps[i]}"
done
echo "For the dashboard: ssh -L 8265:127.0.0.1:8265 ${nodes[0]}. Its token is in $private/token"

pccore job run --retries 3 -- "$@" &
driver=$!
out_of_time=false
trap 'out_of_time=true; kill "$driver" || true' USR1
trap 'kill "$driver" || true' TERM  # Cancelled, or preempted: Slurm itself requeues the second.
# A trapped signal ends a wait, but the checkpoint is still being written.
while kill -0 "$driver" 2> /dev/null; do
    wait "$driver" || true
done
status=0
wait "$driver" || status=$?
if $out_of_time && ((status)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
