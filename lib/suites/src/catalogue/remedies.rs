//! Advice that several rows share, from the lightest remedy to the heaviest.

pub const READ_THE_LOG: &str = "Read the tool's log under the step's raw/.";
pub const NOTHING: &str = "The GPU needs nothing, unless this keeps coming.";
pub const RESTART_THE_JOB: &str = "This is usually the job's own fault: run it again, and debug it if it comes back. Suspect the GPU only if other jobs get it there too.";
pub const UPDATE: &str = "Install a driver and firmware that belong together.";
pub const RESET: &str = "Drain the node, and reset the GPU or reboot. If it comes back, return the GPU.";
pub const RESET_ALL: &str = "Drain the node and reboot it, so that the GPUs and their links start afresh. If it comes back, have the GPU board checked.";
pub const REBOOT: &str =
    "Drain the node and reboot it. If it comes back, give the vendor the log around that line.";
pub const RESEAT: &str =
    "Drain the node and power-cycle it. If it comes back, reseat the card, its riser and its power cables.";
pub const RETURN_THE_GPU: &str = "Drain the node, and return the GPU.";
pub const GPU_MEMORY: &str =
    "Drain the node and reset the GPU, which retires the bad memory. Return the GPU if errors come back.";
pub const COOLING: &str = "Check the fans, the airflow or the coolant.";
pub const WATCH: &str = "It was corrected. Replace the part if such errors keep coming.";
pub const NIC: &str =
    "Drain the node and power-cycle it. If it comes back, update the NIC's firmware or replace the NIC.";
pub const LINK: &str = "Check the NIC's cable, its transceiver and its switch port.";
