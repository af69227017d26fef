//! Real Podman, Apptainer and Enroot, with an image of BusyBox.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::{equip, jax, megatron};
use crate::support::lab::{self, JOB};
use crate::support::{Ran, Scratch, available, checkout, entries, is_root};

/// Podman gets a store of its own in memory, and settings that work inside a container.
const SET_UP: &str = r#"
    mkdir -p image/{bin,etc,tmp,proc,sys,dev,root,var/tmp}; cp /bin/busybox image/bin; chroot image /bin/busybox --install -s /bin
    echo root:x:0:0::/root:/bin/sh >image/etc/passwd; echo root:x:0: >image/etc/group
    printf '[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="none"\nlock_type="file"\n[containers]\npids_limit=0\ndefault_ulimits=["nofile=4096:4096","nproc=4096:4096"]\n' >containers.conf
    printf '[storage]\ndriver="vfs"\ngraphroot="%s/root"\nrunroot="%s/run"\n' /run/store /run/store >storage.conf
    export CONTAINERS_CONF=$PWD/containers.conf CONTAINERS_STORAGE_CONF=$PWD/storage.conf AS_USER=
    # A node of the lab has a /sys of its own.
    for node in node01 node02; do slurm-lab on $node mount -t cgroup2 none /sys/fs/cgroup; done
    none_survives() { for _ in {1..100}; do pgrep -f 'sleep 321[7]' >/dev/null || return 0; sleep 0.2; done; echo SURVIVED; exit 1; }
    stop_with() {
        rm -f faults.*; echo stubborn:all >faults
        id=$(sbatch --parsable -o stopped.log -N2 share/train_jax.sbatch --config train.json --out "$1" -- --image $image)
        until [ -e faults.node01 ] && [ -e faults.node02 ]; do [ -n "$(squeue -h)" ] || { cat stopped.log; exit 1; }; sleep 0.2; done
        pgrep -f 'sleep 321[7]' >/dev/null || exit 1
        scancel "${@:2}" $id; none_survives
        while [ -n "$(squeue -h)" ]; do sleep 0.2; done
    }
"#;

const TRAIN_AND_STOP: &str = "
    job -N2 share/train_jax.sbatch --config train.json --out run -- --image $image || exit
    stop_with cancelled; stop_with killed --full --signal=KILL";

fn lab_for(runtime: &str, is_installed: bool) -> Option<Scratch> {
    let scratch =
        lab::scratch().filter(|_| available(is_installed, &format!("{runtime} is not installed")))?;
    equip(&scratch, runtime, json!({"multi_node": jax(json!({"tokens_per_gpu": 1}))}));
    Some(scratch)
}

fn assert_trained_and_stopped(scratch: &Scratch, command: &str) {
    scratch.sh("cat run/steps/*/raw/node02*distributed.log").says(command).says("rank 1 of 2");
    assert_eq!(scratch.report("run")["verdict"], "pass");
    for stopped in ["cancelled", "killed"] {
        scratch.sh(&format!("cvs-report {stopped}")).exits(3);
    }
}

#[test]
fn p37_podman_loads_the_saved_image_leaves_no_container_and_touches_no_other() {
    let Some(scratch) = lab_for("podman", std::path::Path::new("/usr/bin/podman").exists()) else { return };
    let script = format!(
        "{JOB}; {SET_UP} image=localhost/busy:1
         tar -C image -c . | podman import --quiet - $image && cvs-train fetch --config train.json --image $image || exit
         podman tag $image localhost/other:1; podman untag $image $image
         podman create --name theirs --network host localhost/other:1 true
         podman create --name cvs-train-7-4194000 --label cvs-train.user=0 --network host localhost/other:1 true
         podman create --name cvs-train-7-4194001 --label cvs-train.user=1234 --network host localhost/other:1 true
         {TRAIN_AND_STOP}
         for _ in {{1..50}}; do [ -n \"$(podman ps --quiet)\" ] || break; sleep 0.2; done
         echo running: $(podman ps --quiet); echo left: $(podman ps --all --filter status=created --format '{{{{.Names}}}}' | sort)"
    );
    lab::run_shared(&scratch, "--nodes 2 --gpus 8", &script)
        .exits(0)
        .says("running:\nleft: cvs-train-7-4194001 theirs\n");
    scratch.sh("cat run/steps/*/raw/*container.log").says("podman load --input");
    assert_trained_and_stopped(&scratch, "$ podman run --rm");
}

#[test]
fn no_apptainer_container_survives_scancel() {
    let programs = checkout().join("target/apptainer/bin");
    let Some(scratch) = lab_for("apptainer", programs.join("apptainer").exists()) else { return };
    let script = format!(
        "{JOB}; {SET_UP}\nPATH=$PATH:{}; image=busy.sif; apptainer --silent build $image image || exit\n{TRAIN_AND_STOP}",
        programs.display()
    );
    lab::run_shared(&scratch, "--nodes 2 --gpus 8", &script).exits(0);
    assert_trained_and_stopped(&scratch, "$ apptainer exec --pid");
}

/// For a machine of its own, with a GPU's file and a Thor that only the host's provider can drive. `train` is not root.
const ONE_NODE: &str = r#"
    mkdir -p image/{bin,etc,tmp,proc,sys,dev,root,var/tmp}; cp /bin/busybox image/bin; chroot image /bin/busybox --install -s /bin
    echo root:x:0:0::/root:/bin/sh >image/etc/passwd; echo root:x:0: >image/etc/group
    cp --parents $(ldd /usr/bin/ibv_devices | grep -o '/[^ ]*') image; cp /usr/bin/ibv_devices image/bin
    mkdir dev; mount -t tmpfs none dev; cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev
    mkdir dev/{shm,mqueue,pts,infiniband}; touch dev/log; mknod -m 666 dev/kfd c 1 3; mknod -m 666 dev/infiniband/uverbs0 c 1 3
    mount --move dev /dev; mount -t tmpfs none /sys/class
    (
        cd /sys/class; mkdir -p infiniband/bnxt_re0/device infiniband_verbs/uverbs0
        echo 6 >infiniband_verbs/abi_version; cd infiniband_verbs/uverbs0; echo 1 >abi_version; echo bnxt_re0 >ibdev; echo 1:3 >dev
        cd ../../infiniband/bnxt_re0; echo pci:v000014E4d00001750sv0 >device/modalias; echo 0x14e4 >device/vendor; echo '1: CA' >node_type
    )
    export XDG_RUNTIME_DIR=/run/user/of-the-login-node
    train() { $AS_USER cvs-train "$@" --config train.json --image $image; }
"#;

fn on_one_node(runtime: &str, script: &str) -> (Scratch, Ran) {
    let scratch = Scratch::new();
    equip(&scratch, runtime, json!({"single_node": jax(json!({}))}));
    let programs = checkout().join("target/apptainer/bin");
    scratch.write("node.sh", format!("PATH=$PATH:{}\n{ONE_NODE}\n{script}", programs.display()));
    let ran = scratch.sh("unshare --mount --net bash node.sh");
    (scratch, ran)
}

#[test]
fn the_hosts_provider_drives_the_nic_in_a_container_and_its_lack_is_told() {
    let is_there = is_root() && checkout().join("target/apptainer/bin/apptainer").exists();
    if !available(is_there, "it needs root and Apptainer") {
        return;
    }
    let script = "AS_USER=; image=busy.sif; export APPTAINER_BIND=/sys/class; train look; echo absent: $?
        mv image $image; train look; echo whole: $?
        echo 0x15b3 >/sys/class/infiniband/bnxt_re0/device/vendor; train look; echo lacking: $?; train container --out run";
    let (scratch, ran) = on_one_node("apptainer", script);
    ran.exits(0)
        .says("correct the image's path\nabsent: 3")
        .says("it opens 1 device file of GPUs and 1 of NICs; libibverbs lists 1 NIC\nwhole: 0")
        .says("lacking: 1");
    assert!(entries(&scratch.report("run"), "warnings")[0].contains("the container cannot use bnxt_re0"));
}

#[test]
fn a_users_container_of_apptainer_may_write_more_than_64_mib_and_leaves_nothing() {
    let is_there = is_root() && checkout().join("target/apptainer/bin/apptainer").exists();
    if !available(is_there, "it needs root and Apptainer") {
        return;
    }
    let script = r#"image=busy.sif; export TMPDIR=$PWD/tmp; mkdir -m 1777 tmp image/opt; mv image $image; echo fill:all >faults
        chown -R $($AS_USER id -u):$($AS_USER id -g) $image
        mkdir apptainer; mount --bind "$(dirname "$(command -v apptainer)")/.." apptainer; PATH=$PWD/apptainer/bin:$PATH
        $AS_USER mkdir tmp/cvs-train-7-overlay-0@{$(hostname -s),elsewhere}
        train --out run || exit; echo left: $(ls tmp | grep overlay)"#;
    let (scratch, ran) = on_one_node("apptainer", script);
    ran.exits(0).says("left: cvs-train-7-overlay-0@elsewhere\n");
    scratch.sh("cat run/steps/*/raw/*single.log").says("--overlay=").says("wrote 104857600 /opt/kernels");
}

#[test]
#[ignore = "needs root, and Enroot on PATH"]
fn enroot_gets_the_devices_skips_the_entrypoint_and_leaves_nothing_unpacked() {
    let script = r#"export ENROOT_DATA_PATH=$PWD/unpacked; image=busy.sqsh; others="cvs-train-7-busy@elsewhere theirs"
        # So the site has it, and we cannot see it.
        mkdir site; printf '#!/bin/sh\nENROOT_RESTRICT_DEV=y exec %s "$@"\n' $(command -v enroot) >site/enroot; chmod +x site/enroot; PATH=$PWD/site:$PATH
        echo 'exec /entrypoint "$@"' >image/etc/rc; mksquashfs image $image -quiet -all-root >/dev/null
        $AS_USER mkdir unpacked $(printf 'unpacked/%s ' $others cvs-train-7-busy@$(hostname -s))
        train --out run || exit; echo after a run: $(ls unpacked)
        echo stubborn:all >faults; $AS_USER cvs-train --config train.json --image $image --out stopped &
        until [ -e faults.$(hostname) ]; do jobs -r | grep -q . || exit; sleep 0.2; done
        kill $!; wait; echo after a signal: $(ls unpacked)"#;
    let (scratch, ran) = on_one_node("enroot", script);
    ran.exits(0)
        .says("after a run: cvs-train-7-busy@elsewhere theirs\n")
        .says("after a signal: cvs-train-7-busy@elsewhere theirs\n");
    scratch.sh("cat run/steps/*/raw/*container.log").says("\ncvs-sees /dev/kfd").says("\ncvs-sees bnxt_re0");
}

#[test]
fn a_missing_image_is_incomplete_with_the_command_that_fetches_it_and_podman_gets_no_lost_session() {
    let scratch = Scratch::new();
    // Podman gives up on a session directory that does not exist, and here it reaches no registry.
    scratch.write(
        "podman",
        "#!/bin/sh\n[ -d \"${XDG_RUNTIME_DIR:-/}\" ] && [ \"$1\" = info ] || { echo no way; exit 125; }\n",
    );
    scratch.write("c.json", r#"{"train": {"gpus_per_node": 8}}"#);
    scratch.sh("install podman target/debug; install podman target/debug/apptainer").exits(0);
    let look = "cvs-train look --gpu MI355X --runtime apptainer";
    scratch.sh(look).exits(3).says("run cvs-train fetch megatron --gpu MI355X --runtime apptainer");
    let save = "mkdir -p .cache/cvs-train; touch .cache/cvs-train/rocm_jax-training_maxtext-v26.4.sif";
    scratch.sh(&format!("{save}; {look}")).exits(1).says("maxtext-v26.4 in apptainer does not start");
    for runtime in ["podman", "apptainer"] {
        let config = scratch.path("c.json").display().to_string();
        scratch
            .sh(&format!("XDG_RUNTIME_DIR=/run/user/none cvs-train megatron_8b_single --steps 6 --gpu MI355X --config c.json --runtime {runtime} --out on-{runtime}"))
            .exits(3)
            .says(&format!("run cvs-train fetch megatron_8b --gpu MI355X --config {config} --runtime {runtime}"));
    }
}

#[test]
fn p37_the_token_goes_to_the_hub_and_nowhere_else() {
    const TOKEN: &str = "hf_made0up1for2this3test4only";
    let (scratch, hub) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = hub.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in hub.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let status = if head.contains(&format!("Authorization: Bearer {TOKEN}")) {
                "200 OK"
            } else {
                "401 Unauthorized"
            };
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{{}}")
                .unwrap();
        }
    });
    equip(&scratch, "none", json!({"single_node": megatron(json!({}))}));
    scratch
        .write("train.json", scratch.read("train.json").replace("~/tokenizer-llama-3", "maker/Llama-3-8B"));
    scratch.write("faults", "leak:all\n");
    scratch.write("faults.token", TOKEN);
    scratch.write("curl", "#!/bin/sh\necho \"$@\" >>arguments; exec /usr/bin/curl --noproxy '*' \"$@\"\n");
    let start = format!("install curl target/debug; export HF_ENDPOINT=http://{address}; unset HF_TOKEN;");
    scratch
        .sh(&format!("{start} cvs-train fetch --config train.json"))
        .exits(3)
        .says("Hugging Face refuses the tokenizer");
    let ran =
        scratch.sh(&format!("{start} HF_TOKEN={TOKEN} cvs run train --config train.json --out run")).exits(0);
    assert!(!format!("{ran:?}").contains(TOKEN));
    assert_eq!(scratch.read(".cache/cvs-train/tokenizers/maker--Llama-3-8B/tokenizer.json"), "{}");
    scratch.sh("cat run/steps/*/raw/*single.log").says("token ''").says("Bearer ***");
    scratch.sh(&format!("grep -r {TOKEN} run arguments .cache")).exits(1);
}
