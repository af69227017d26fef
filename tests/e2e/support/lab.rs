//! A real Slurm cluster for one test.

use std::sync::LazyLock;

use super::{MACHINE, Ran, Scratch, available, checkout, is_root};

static STARTS: LazyLock<bool> =
    LazyLock::new(|| is_root() && run(&Scratch::new(), "--nodes 1", "true").code == 0);

/// A scratch directory, if the lab can start here.
pub fn scratch() -> Option<Scratch> {
    available(*STARTS, "the Slurm lab cannot start: it needs root, and `tests/lab/slurm-lab install`")
        .then(Scratch::new)
}

/// Runs a bash script on the lab's login host, as root; `options` are `slurm-lab`'s.
pub fn run(scratch: &Scratch, options: &str, script: &str) -> Ran {
    let lab = checkout().join("tests/lab/slurm-lab");
    let wrapper = Vec::from_iter([lab.to_str().unwrap()].into_iter().chain(options.split(' ')).chain(["--"]));
    let _alone = MACHINE.write();
    scratch.run(&wrapper, script)
}
