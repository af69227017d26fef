//! The two installs, each with no checkout left.

use crate::support::lab::{self, JOB};
use crate::support::{Scratch, checkout};

const FABRIC: &str = "--out run -- -d bw -B 64K --btol 0.001 --limit bw=0.001";

/// `script` finds nothing of the scratch directory's own checkout.
fn run_installed(scratch: &Scratch, script: &str) {
    lab::run_shared(scratch, "--nodes 2", &format!("{JOB}; rm -r target share sbatch input; {script}"))
        .exits(0)
        .says("PASS: 2 nodes: 2 pass");
}

#[test]
fn the_archive_runs_a_job_from_wherever_it_is_moved() {
    let Some(scratch) = lab::scratch() else { return };
    // Packing the debug binaries as they are would take a minute.
    let script = format!(
        "printf '#!/bin/sh\\nexec /bin/gzip --fast \"$@\"' >gzip; install gzip target/debug
         CVS_BINARIES=target/debug {}/share/package.sh cvs.tar.gz && mkdir unpacked && tar xf cvs.tar.gz -C unpacked && mv unpacked/* 'my cvs' && cd 'my cvs' || exit
         grep -q only.*failed share/man/man1/cvs-run.1 && grep -q junit share/man/man1/cvs-report.1 || exit
         ls bin share/{{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}} | grep -c '^_*cvs'; grep -h '^.TH' share/man/man1/cvs-train.1; ls input/config_file/sign_off
         bash -c '. share/bash-completion/completions/cvs; complete -p cvs'
         echo 'proc module-whatis args {{}}; proc prepend-path args {{}}; proc setenv {{name top}} {{puts $top}}; set ModulesCurrentModulefile modulefiles/cvs; source modulefiles/cvs' | tclsh",
        checkout().display()
    );
    scratch
        .sh(&script)
        .exits(0)
        .says("32\n.TH cvs-train")
        .says("mi355x.json")
        .says("-F _cvs cvs")
        .says("/my cvs\n");
    run_installed(&scratch, &format!("job -N2 'my cvs/share/fabric.sbatch' {FABRIC}"));
}

#[test]
fn the_binaries_alone_give_a_job_script_that_runs() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.sh("mkdir -p installed/bin; mv target/debug/cvs* installed/bin").exits(0);
    run_installed(
        &scratch,
        &format!(
            "PATH=$PATH:$PWD/installed/bin; cvs config copy share/fabric.sbatch --output . && job -N2 fabric.sbatch {FABRIC}"
        ),
    );
}

#[test]
#[ignore = "builds the last commit again: tests/run cargo_installs --ignored"]
fn cargo_installs_all_eight_from_a_git_url() {
    let scratch = lab::scratch().unwrap();
    let git = |arguments: &[&str]| {
        assert!(std::process::Command::new("git").args(arguments).status().unwrap().success())
    };
    git(&["clone", "--quiet", checkout().to_str().unwrap(), scratch.path("clone").to_str().unwrap()]);
    let packages = [
        "cvs",
        "cvs-hostcheck",
        "cvs-health",
        "cvs-fabric",
        "cvs-ibperf",
        "cvs-rccl",
        "cvs-train",
        "cvs-report",
    ];
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo
        .args([
            "install",
            "--locked",
            "--debug",
            "--git",
            &format!("file://{}", scratch.path("clone").display()),
        ])
        .args(packages);
    assert!(
        cargo
            .arg("--root")
            .arg(scratch.path("installed"))
            .arg("--target-dir")
            .arg(checkout().join("target/install"))
            .status()
            .unwrap()
            .success()
    );
    run_installed(
        &scratch,
        &format!(
            "rm -r clone; PATH=$PATH:$PWD/installed/bin; cvs config copy share/fabric.sbatch --output . && job -N2 fabric.sbatch {FABRIC}"
        ),
    );
}

#[test]
fn a_tool_is_downloaded_on_one_machine_and_built_with_its_source_gone() {
    let scratch = Scratch::new();
    let make = "all:\n\tmkdir -p build; touch TransferBench build/all_reduce_perf\nclean:\ninstall:\n\tmkdir -p bin; touch bin/ib_write_bw\n";
    scratch.sh("mkdir -p source rocm/bin; cd source; touch configure.ac autogen.sh ../rocm/bin/hipcc; printf '#!/bin/sh' >configure; chmod +x configure").exits(0);
    scratch.write("source/Makefile", make);
    let each = |words: &str| {
        format!(
            "cvs-rccl install {words} && cvs-ibperf install {words} && cvs-health install transferbench {words}"
        )
    };
    scratch
        .sh(&format!(
            "{} && rm -r source && ! ls */build */bin/ib_* */TransferBench",
            each("source --download-only")
        ))
        .exits(0);
    scratch
        .sh(&format!("export ROCM_PATH=$PWD/rocm; {}", each("")))
        .exits(0)
        .says("The tests are in")
        .says("perftest is in")
        .says("TransferBench is installed");
}
