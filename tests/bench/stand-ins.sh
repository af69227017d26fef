# shellcheck shell=bash
# Equips the current directory so that every suite can run in the lab, with config.json and a stand-in for each vendor's tool.
# A stand-in takes the time that we tell the tool to take, and none for what is up to the tool.
: "${checkout:?}" "${built:?}"
export HOME=$PWD PATH=$PWD/bin:$PATH LD_LIBRARY_PATH=$PWD/amd RCCL_TESTS_DIR=$PWD/rccl-tests/build

cc -O2 -shared -fPIC "$checkout/tests/lab/sleepy-ranks.c" -o sleepy.so
mkdir -p bin amd rccl-tests/build perftest/{bin,stand-in} tokenizer-llama-3 megatron/{examples/llama,megatron/core} class/infiniband/mlx5_0/ports/1
cp "$built"/cvs{,-hostcheck,-fabric,-ibperf,-rccl,-report,-train} bin/
printf '#!/bin/sh\nexec %s/cvs-health --matrix=24 "$@"\n' "$built" >bin/cvs-health
chmod +x bin/cvs-health
for name in libamdhip64.so libhipblas.so; do ln -s "$built/libgpu_stand_in.so" amd/$name; done
ln -s "$built/rccl-tests-stand-in" rccl-tests/build/all_reduce_perf
cat >perftest/run <<'END'
#!/bin/bash
"$HOME/perftest/stand-in/${0##*/}" "$@" || exit
if [[ $* =~ -D\ ([0-9]+) ]]; then sleep "${BASH_REMATCH[1]}"; fi
END
chmod +x perftest/run
for name in ib_{write,read,send}_{bw,lat}; do
    ln -s "$built/perftest-stand-in" "perftest/stand-in/$name"
    ln -s ../run "perftest/bin/$name"
done
cp "$checkout/tests/stand-ins/trainer" megatron/examples/llama/train_llama3.sh
printf 'MAJOR = 0\nMINOR = 17\nPATCH = 0\n' >megatron/megatron/core/package_info.py
for fact in 'state 4: ACTIVE' 'phys_state 5: LinkUp' 'rate 400 Gb/sec (4X NDR)' 'link_layer InfiniBand'; do
    echo "${fact#* }" >"class/infiniband/mlx5_0/ports/1/${fact%% *}"
done

# The lab's nodes share two cores, so the sizes are small, and no speed is judged strictly. perftest runs as long as on hardware.
cat >config.json <<END
{"fabric": {"bsize": "256K", "biters": 2, "liters": 16, "btol": 0.001, "ltol": 1000},
 "host": {"min_memlock": "1M"}, "health": {"btol": 0.001}, "ibperf": {"ltol": 1000, "duration": 4},
 "rccl": {"no_of_local_ranks": 1, "start_msg_size": "256K", "end_msg_size": "256K", "results": {"all_reduce_perf": {"bus_bw": {"256K": 0.00001}}}},
 "config": {"container_runtime": "none", "gpus_per_node": 8, "megatron_root": "$PWD/megatron", "env_vars": {"FAULTS": "$PWD/faults"}},
 "model_params": {"${layout:-single_node}": {"llama3_1_8b": {"any": {"tokenizer_model": "$PWD/tokenizer-llama-3"}}}},
 "waivers": [{"check": "hostcheck/device_access", "reason": "the NIC is only files"}]}
END

# in_a_job NODES RATE SCRIPT: runs it on the first node, as sbatch would. Each node shows one RDMA device.
in_a_job() {
    cat >job <<'END'
for node in $(scontrol show hostnames); do
    slurm-lab on "$node" sh -c "rm -rf class.$node; cp -a class class.$node; cp -a /sys/class/net class.$node; mount --bind class.$node /sys/class"
done
exec slurm-lab on node01 bash -c "$1"
END
    "$checkout/tests/lab/slurm-lab" --nodes "$1" --rate "$2" -- env LD_PRELOAD="$PWD/sleepy.so" \
        salloc --quiet --exclusive --no-kill -N"$1" bash job "$3"
}
