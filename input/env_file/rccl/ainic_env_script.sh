# shellcheck shell=bash
# RCCL on AMD Pensando AINIC (ionic), with the ANP plugin. Copy it, check it against your site, and name the copy as env_source_script.
# Every rank sources it. The config's variables and the swept ones win over it.

ROCM_PATH=${ROCM_PATH:-/opt/rocm}
export LD_LIBRARY_PATH=${RCCL_HOME:+$RCCL_HOME/lib:}$ROCM_PATH/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# RCCL needs it for full speed on MI300 before ROCm 6.4, and some releases do not start without it.
export HSA_NO_SCRATCH_RECLAIM=1
# Lets RCCL put its threads near the GPU, wherever the launcher bound the rank.
export NCCL_IGNORE_CPU_AFFINITY=1

# Unset, NCCL_IB_HCA becomes the nodes' active back-end ports, and RCCL picks the interface for its start-up.
# export NCCL_IB_HCA=ionic_0,ionic_1,ionic_2,ionic_3,ionic_4,ionic_5,ionic_6,ionic_7
# export NCCL_SOCKET_IFNAME=eth0
# The routable RoCE v2 entry; see /sys/class/infiniband/*/ports/1/gid_attrs/types. Unset, RCCL 2.21 and later find it.
# export NCCL_IB_GID_INDEX=1
# The traffic class must be the one that your switches keep lossless.
# export NCCL_IB_TC=0

# Where AMD ANP is built or installed, on every node.
ANP_HOME_DIR=${ANP_HOME_DIR:-/opt/amd-anp}
anp_library=
for anp_directory in "$ANP_HOME_DIR"/{lib,build,.}; do
    [ -e "$anp_directory/librccl-anp.so" ] && anp_library=$anp_directory/librccl-anp.so && break
done
# RCCL would go on without the plugin, slowly.
[ -n "$anp_library" ] || { echo "there is no librccl-anp.so in $ANP_HOME_DIR; set ANP_HOME_DIR" >&2; return 1; }
export LD_LIBRARY_PATH=$anp_directory:$LD_LIBRARY_PATH
export LD_PRELOAD=$anp_library:librccl.so${LD_PRELOAD:+:$LD_PRELOAD}
export NCCL_NET_PLUGIN=librccl-anp.so

export IONIC_LOCKFREE=all
export NCCL_IB_USE_INLINE=1
export NCCL_NET_OPTIONAL_RECV_COMPLETION=1
export NCCL_GDR_FLUSH_DISABLE=1
export NCCL_GDR_FLUSH_GPU_MEM_NO_RELAXED_ORDERING=0
export NCCL_DMABUF_ENABLE=0
