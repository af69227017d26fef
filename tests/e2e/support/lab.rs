//! A real Slurm cluster for one test.

use std::sync::LazyLock;

use super::{Ran, Scratch, Turn, available, checkout, is_root};

static STARTS: LazyLock<bool> =
    LazyLock::new(|| is_root() && run_shared(&Scratch::new(), "--nodes 1", "true").code == 0);

/// A scratch directory, if the lab can start here.
pub fn scratch() -> Option<Scratch> {
    available(*STARTS, "the Slurm lab cannot start: it needs root, and `tests/lab/slurm-lab install`")
        .then(Scratch::new)
}

/// Runs a bash script on the lab's login host, as root; `options` are `slurm-lab`'s.
pub fn run(scratch: &Scratch, options: &str, script: &str) -> Ran {
    run_in(Turn::alone(), scratch, options, script)
}

/// The same beside other tests, for a script whose outcome depends on no speed.
pub fn run_shared(scratch: &Scratch, options: &str, script: &str) -> Ran {
    run_in(Turn::shared(), scratch, options, script)
}

fn run_in(_turn: Turn, scratch: &Scratch, options: &str, script: &str) -> Ran {
    let lab = checkout().join("tests/lab/slurm-lab");
    let wrapper = Vec::from_iter([lab.to_str().unwrap()].into_iter().chain(options.split(' ')).chain(["--"]));
    scratch.run(&wrapper, script)
}
