# shellcheck shell=bash
# RCCL on Broadcom Thor2 (bnxt_re). Copy it, check it against your site, and name the copy as env_source_script.
# Every rank sources it. The config's variables and the swept ones win over it.

ROCM_PATH=${ROCM_PATH:-/opt/rocm}
export LD_LIBRARY_PATH=${RCCL_HOME:+$RCCL_HOME/lib:}$ROCM_PATH/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# RCCL needs it for full speed on MI300 before ROCm 6.4, and some releases do not start without it.
export HSA_NO_SCRATCH_RECLAIM=1
# Lets RCCL put its threads near the GPU, wherever the launcher bound the rank.
export NCCL_IGNORE_CPU_AFFINITY=1

# Unset, NCCL_IB_HCA becomes the nodes' active back-end ports, and RCCL picks the interface for its start-up.
# export NCCL_IB_HCA=bnxt_re0,bnxt_re1,bnxt_re2,bnxt_re3,bnxt_re4,bnxt_re5,bnxt_re6,bnxt_re7
# export NCCL_SOCKET_IFNAME=eth0
# The routable RoCE v2 entry; see /sys/class/infiniband/*/ports/1/gid_attrs/types. Unset, RCCL 2.21 and later find it.
# export NCCL_IB_GID_INDEX=3
# The traffic class must be the one that your switches keep lossless.
# export NCCL_IB_TC=0

export NCCL_NET_PLUGIN=none
# With no peer-memory module the NIC reaches GPU memory by DMA-BUF, which newer RCCL uses only with cuMem on.
# Without both, every rank fails with "ibv_reg_mr_iova2 failed with error Bad address".
export NCCL_DMABUF_ENABLE=1
export NCCL_CUMEM_ENABLE=1
