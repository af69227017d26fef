//! How AGFHC, TransferBench and RVS fail, apart from their verdicts on the hardware.

use cvs_model::site_row::Log::Health;
use cvs_model::site_row::Part::{Setup, Software};

use super::remedies::READ_THE_LOG;
use super::row::Role::{Cause, NotStarted, Symptom};
use super::row::{Row, from};

const TOOLS: Row = from("TransferBench, RVS and AGFHC's guide", &[Health], "health quick");

#[rustfmt::skip]
pub const BAD_OPTIONS: Row = TOOLS.row("bad-options", Cause, Setup, &[
        "[gfx.*] must ", "[gfx.*] unroll factor", "[general.*] must ", "[data.*] must ", "unroll factor must be",
        "Unable to open transfer configuration file", "due to process memory policy",
        "RVS-ERROR*error parsing command line", "RVS-ERROR*nvalid '", "RVS-ERROR*Invalid configuration file", "RVS-ERROR*file is missing",
    ], "refused its options", "Install a version that docs/install.md lists, unset any variable of the tool in the job, and give the job whole nodes.");

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    TOOLS.row("refused", NotStarted, Setup, &[
        "no test levels support", "permission denied", "operation not permitted", "a password is required", "as root",
        "root privilege", "no supported gpus", "no rocm-capable device", "preset is currently",
    ], "the tool lacks privilege, or support for the hardware", READ_THE_LOG),
    BAD_OPTIONS,
    TOOLS.row("other-rocm", Cause, Software, &["reason:*undefined symbol", "reason:*cannot open shared object", "symbol lookup error"],
        "the tool does not fit the installed ROCm", "Build or install the tool for this ROCm, as cvs-health install does."),
    TOOLS.row("tool-failed", Symptom, Software, &["core dumped", "Traceback (most recent", "Memory access fault", "FATAL", "ABORT"], "the tool failed", READ_THE_LOG),
];
