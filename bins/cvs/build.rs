//! The embedded samples are files that cargo would not otherwise watch.

fn main() {
    ["input", "share", "sbatch"]
        .iter()
        .for_each(|directory| println!("cargo::rerun-if-changed=../../{directory}"));
}
