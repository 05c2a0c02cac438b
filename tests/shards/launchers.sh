#!/usr/bin/env bash
# Runs shards under a real mpirun and a one-node Slurm of its own, and holds each merge to the
# verdicts of the whole run. As root.
# usage: launchers.sh OPDIFF
set -euo pipefail
opdiff=$(realpath "$1")
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
cd "$work"
run=("$opdiff" run --target "cpu,faulty:gemm-tf32" --op "gemm,softmax" --path fp32)

verdicts() {
  python3 -c '
import json, sys
for s in json.load(open(sys.argv[1]))["sections"]:
    print(s["target"], s["op"], s["verdict"], s["not_covered"], [c["kind"] for c in s["causes"]])
    print(*sorted(c["case"] + " " + c["status"] for c in s["cases"]), sep="\n")' "$1"
}
merges_to_the_whole() {
  "$opdiff" merge "$1"-*.json --json "$1.merged" >/dev/null || [ $? = 1 ]
  diff <(verdicts whole.json) <(verdicts "$1.merged")
  echo "$1: $(compgen -G "$1-*.json" | wc -l) shards give the same $(verdicts whole.json | wc -l) verdicts"
}
"${run[@]}" --json whole.json >/dev/null || [ $? = 1 ]

mpirun --allow-run-as-root --oversubscribe -n 3 \
  sh -c '"$@" >/dev/null || true' - "${run[@]}" --shard mpi --json mpi.json
merges_to_the_whole mpi

export SLURM_CONF=$work/slurm.conf
chmod 755 "$work"
mungekey --create --keyfile munge.key
munged --foreground --force --key-file munge.key --socket "$work/munge" --pid-file munge.pid \
  --seed-file munge.seed 2>munge.log &
cat >slurm.conf <<TEXT
ClusterName=opdiff
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=26817
SlurmdPort=26818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=YES
TEXT
until [ -e munge ]; do sleep 0.1; done
slurmctld -D 2>slurmctld.log &
slurmd -D -N localhost 2>slurmd.log &
timeout 60 sh -c 'until sinfo -h -o %t 2>/dev/null | grep -qx idle; do sleep 0.5; done' ||
  { tail ./*.log; exit 1; }

timeout 300 srun -n 4 "${run[@]}" --shard slurm --json srun.json &>srun.log || [ $? = 1 ]
merges_to_the_whole srun
timeout 300 sbatch --quiet --wait --array 5-7 \
  --wrap "${run[*]@Q} --shard slurm --json array.json" || [ $? = 1 ]
merges_to_the_whole array
