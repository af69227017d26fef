# shellcheck shell=bash
# AMD Accelerator Cloud: its modules, and the mpirun settings of its RCCL guide. Copy it for another site.
#
#   CVS_PROFILE=sbatch/aac.profile sbatch -N2 -p 256C8G1H_MI325X_Ubuntu22 -A ACCOUNT share/rccl_multinode.sbatch

# A batch shell has the module command only if the submitting shell exported it.
if ! command -v module >/dev/null; then
    # shellcheck source=/dev/null
    . /etc/profile
fi
module load "${CVS_ROCM_MODULE:-rocm/7.2.0}" || return

export CVS_LAUNCHER=mpirun
export CVS_MPIRUN_FLAGS='--mca coll_hcoll_enable 0 --mca btl ^self,vader,openib'
export NCCL_IB_PCI_RELAXED_ORDERING=1 NCCL_NET_GDR_LEVEL=3
export UCX_IB_PCI_RELAXED_ORDERING=on UCX_TLS=self,sm,rc_x

# The guide names four ports. Left unset, the active back-end ports of the nodes are used.
# export NCCL_IB_HCA=mlx5_0:1,mlx5_2:1,mlx5_4:1,mlx5_6:1
