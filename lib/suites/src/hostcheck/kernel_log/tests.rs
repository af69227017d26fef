use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn events(text: &str) -> Vec<(String, Option<String>, usize)> {
    let log = classify("log", text, &[], &[]).unwrap();
    log.events.into_iter().map(|event| (event.kind, event.device, event.count)).collect()
}

fn event(kind: &str, device: &str, count: usize) -> (String, Option<String>, usize) {
    (kind.into(), Some(device.to_string()).filter(|device| !device.is_empty()), count)
}

const STYLES: [&str; 17] = [
    "[  812.123456][  T1234] ",
    "[  812.123456] [    C0] ",
    "1725961028.123456 node1 kernel: ",
    "node1: [  812.123456] ",
    "",
    "[   37.766927] ",
    "[  +0.000017] ",
    "[Tue Sep 10 09:37:08 2024] ",
    "[Sep10 09:37] ",
    "<3>[   37.766927] ",
    "3,812,37766927,-;",
    "kern  :err   : 2025-01-21T04:41:44,283302+00:00 ",
    "kern  :err   : [   37.766927] ",
    "Aug  8 01:33:26 node01 kernel: ",
    "déc. 08 01:33:26 node01 kernel: [ 3181.587314] ",
    "2025-01-21T04:41:44.283302+00:00 node01 kernel: ",
    "\u{1b}[32m[   37.766927] \u{1b}[0m\u{1b}[33m",
];

const CORRECTED_RECORD: [&str; 8] = [
    "{3}[Hardware Error]: Hardware error from APEI Generic Hardware Error Source: 4",
    "{3}[Hardware Error]: It has been corrected by h/w and requires no further action",
    "{3}[Hardware Error]: event severity: corrected",
    "{3}[Hardware Error]:  Error 0, type: fatal",
    "{3}[Hardware Error]:   section_type: PCIe error",
    "{3}[Hardware Error]:   device_id: 0000:2c:00.0",
    "{3}[Hardware Error]:   vendor_id: 0x15b3, device_id: 0x1021",
    "{3}[Hardware Error]:   aer_uncor_status: 0x00100000, aer_uncor_mask: 0x00000000",
];

#[test]
fn every_style_of_timestamp_gives_the_same_event() {
    for style in STYLES {
        let message = "amdgpu 0000:1b:00.0: amdgpu: GPU reset begin!";
        let log = classify("log", &format!("{style}{message}\r\n"), &[], &[]).unwrap();
        assert_eq!(log.events.len(), 1, "{style}");
        assert_eq!(
            (log.events[0].message.as_str(), log.events[0].time.is_some()),
            (message, !style.is_empty()),
            "{style}"
        );
        let record = CORRECTED_RECORD.map(|line| format!("{style}{line}\n")).concat();
        assert_eq!(events(&record), [event("apei-corrected", "0000:2c:00.0", 1)], "{style}");
    }
}

#[test]
fn interleaved_apei_records_keep_their_own_severity_and_device() {
    let fatal = CORRECTED_RECORD.map(|line| {
        line.replace("{3}", "{4}").replace("severity: corrected", "severity: fatal").replace("2c", "3d")
    });
    let lines =
        CORRECTED_RECORD.iter().zip(&fatal).map(|(corrected, fatal)| format!("{corrected}\n{fatal}\n"));
    let expected = [event("apei-corrected", "0000:2c:00.0", 1), event("apei-uncorrected", "0000:3d:00.0", 1)];
    assert_eq!(events(&lines.collect::<String>()), expected);
}

#[test]
fn a_record_from_the_previous_boot_is_told_apart() {
    let log = "BERT: Error records from previous boot:\n[Hardware Error]: event severity: fatal\n[Hardware Error]:  Error 0, type: fatal";
    assert_eq!(events(log), [event("apei-previous-boot", "", 1)]);
}

#[test]
fn an_aer_event_counts_once_and_names_its_source() {
    let once = "pcieport 0000:00:01.1: AER: Corrected error received: 0000:41:00.0\n\
                mlx5_core 0000:41:00.0: PCIe Bus Error: severity=Corrected, type=Physical Layer\n";
    assert_eq!(events(&once.repeat(3)), [event("pcie-aer-correctable", "0000:41:00.0", 3)]);
}

#[test]
fn a_machine_check_is_judged_by_its_status_word() {
    let line = |status| format!("mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 5: {status}");
    assert_eq!(events(&line("be00000000800400")), [event("mce-uncorrected", "", 1)]);
    assert_eq!(events(&line("940000000000009f")), [event("mce-corrected", "", 1)]);
}

#[test]
fn a_jobs_image_is_not_the_nodes_disk() {
    assert_eq!(events("[1.0] EXT4-fs (loop3): Remounting filesystem read-only"), []);
    assert_eq!(events("[1.0] EXT4-fs (md0): Remounting filesystem read-only"), [event("disk-failed", "", 1)]);
}

#[test]
fn what_programs_log_is_not_the_kernels() {
    let log = "6,1,5,-;pci: ok\n30,2,6,-;test: GPU reset begin\nAug  8 01:33:26 node01 exporter[81]: saw GPU reset begin";
    assert_eq!(events(log), []);
}

#[test]
fn a_refusal_or_a_file_that_is_no_log_is_a_gap() {
    let refusals = [
        "dmesg: read kernel buffer failed: Operation not permitted",
        "sudo: a password is required",
        "-- No entries --",
        "[sudo] password for ada:\nada is not in the sudoers file.",
        "/bin/sh: 1: dmesg: not found",
        "ssh: connect to host n3 port 22: No route to host",
        "srun: error: n3: task 0: Exited with exit code 1\nn3: dmesg: read kernel buffer failed",
    ];
    for text in refusals.into_iter().chain(["", " \n\n", "shopping list", "\u{fffd}\0: \0"]) {
        assert!(classify("log", text, &[], &[]).is_err(), "{text}");
    }
}

#[test]
fn every_phrase_gives_its_own_kind() {
    for kind in catalogue::rows().filter(|row| row.logs == [Log::Kernel]) {
        for phrase in kind.patterns {
            let line = format!("[1.0] {}", phrase.replace('*', "some words").replace('#', "7"));
            assert_eq!(
                events(&(line + "\n").repeat(kind.least)),
                [event(kind.name, "", kind.least)],
                "{phrase}"
            );
        }
    }
}

#[test]
fn a_link_that_came_up_at_boot_has_not_flapped() {
    let up = "[9.0] mlx5_core 0000:41:00.0 eth2: Link up\n";
    assert_eq!(
        [events(&up.repeat(3)), events(&up.repeat(5))],
        [vec![], vec![event("nic-link-flaps", "0000:41:00.0", 5)]]
    );
}

#[test]
fn an_event_gets_the_part_that_the_lines_around_it_name() {
    let lost = "[5.0] NVRM: The NVIDIA GPU 0000:2a:00.0\n NVRM: (PCI ID: 10de:2330) installed in this system has\n NVRM: fallen off the bus";
    assert_eq!(events(lost), [event("gpu-lost", "0000:2a:00.0", 1)]);
    let port = |cards: &[&str]| {
        let stuck = cards
            .iter()
            .map(|card| format!("[1.1] driver {card}: AER: can't recover (no error_detected callback)\n"));
        let log = format!(
            "[1.0] pcieport 0000:40:01.1: AER: Uncorrected (Fatal) error received: 0000:40:01.1\n{}[1.2] pcieport 0000:40:01.1: AER: device recovery failed",
            String::from_iter(stuck)
        );
        events(&log).remove(0).1.unwrap()
    };
    assert_eq!(port(&["0000:41:00.0", "0000:41:00.1"]), "0000:41:00.0");
    assert_eq!(port(&["0000:43:00.0", "0000:44:00.0"]), "0000:40:01.1", "a switch has both below it");
    let dimm = "[2.0] mce: [Hardware Error]: Machine check events logged\n[2.1] EDAC MC0: 3 CE on P0 Channel C (channel:2 page:0x1)";
    assert_eq!(events(dimm), [event("mce-corrected", "P0 Channel C", 1)]);
    assert_eq!(
        events("[3.0] nvme nvme2: Disabling device after reset failure: -19"),
        [event("disk-failed", "nvme2", 1)]
    );
}

#[test]
fn each_link_of_a_bond_is_named() {
    let log = "[1.0] bond0: (slave ens1f0): link status definitely down, disabling slave\n\
               [2.0] bonding: bond0: link status definitely down for interface eth3, disabling it";
    assert_eq!(events(log), [event("bond-link-down", "ens1f0", 1), event("bond-link-down", "eth3", 1)]);
}

#[test]
fn only_the_lines_of_a_jobs_time_count_for_it() {
    let line =
        |number: u64| format!("3,{number},{number}000000,-;NVRM: Xid (PCI:0000:{number}:00): 79, lost\n");
    let between = |times| classify_between("log", &[10, 20, 30].map(line).concat(), times, &[], &[]).unwrap();
    let devices =
        |log: KernelLog| (Vec::from_iter(log.events.into_iter().filter_map(|own| own.device)), log.wrapped);
    assert_eq!(devices(between(15.0..=25.0)), (vec!["0000:20:00.0".into()], false));
    assert_eq!(devices(between(2.0..=5.0)), (vec![], true));
}

#[test]
fn each_xid_has_its_own_gravity_and_remedy() {
    for (rest, kind, remedy) in [
        ("31, pid=7, MMU Fault", "nvidia-xid", "the job's own fault"),
        ("64, row remapper failed", "nvidia-xid-fatal", "return the GPU"),
        ("79, GPU has fallen off the bus", "nvidia-xid-fatal", "reseat"),
        ("145, RLW_SRC_TRACK Nonfatal XC0", "nvidia-xid-echo", "any fatal Xid"),
        ("149, NETIR_LINK_EVT Fatal XC0", "nvidia-xid-fatal", "reboot"),
        ("45, Ch 00000001 caused by previous Xid 48", "nvidia-xid-fatal", "reset the GPU"),
        (
            "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
            "nvidia-recovery-needed",
            "what the line says",
        ),
        ("999, unheard of", "nvidia-xid", "nvidia-bug-report"),
    ] {
        let log = classify("log", &format!("[1.0] NVRM: Xid (PCI:0000:9b:00): {rest}"), &[], &[]).unwrap();
        assert!(log.events[0].kind == kind && explained(&log.events[0]).0.advice.contains(remedy), "{rest}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_noise_hides_a_fault(before in "[ -~é\u{1b}\n]{0,200}", after in "\\PC{0,100}", style in prop::sample::select(&STYLES[..])) {
        let log = format!("{before}\n{style}NVRM: Xid (PCI:0000:9b:00): 79, GPU has fallen off the bus.\n{after}");
        prop_assert!(events(&log).contains(&event("nvidia-xid-fatal", "0000:9b:00.0", 1)));
    }
}

const FATAL: &str = "\
Aug  8 01:33:08 node01 kernel: [ 3163.119865] mlx5_core 0000:41:00.0 eth0: Link up, and nothing else to say of it
Aug  8 01:33:26 node01 kernel: [ 3181.587314] pcieport 0000:00:03.1: AER: Multiple Uncorrected (Fatal) error received: 0000:0a:00.0
Aug  8 01:33:27 node01 kernel: [ 3182.000001] NVRM: Xid (PCI:0000:9b:00): 119, pid=7, name=python, Timeout after 6s of waiting for RPC response from GPU0 GSP!
Aug  8 01:33:28 node01 kernel: [ 3183.000001] amdgpu 0000:65:00.0: amdgpu: 2 uncorrectable hardware errors detected in umc block";

#[test]
fn a_tickets_spaces_hide_no_fault() {
    assert_eq!(events(FATAL).len(), 3);
    assert_eq!(events(&FATAL.replace(' ', "\u{a0}")), events(FATAL));
    assert_eq!(events(&FATAL.replace("Xid", "X\u{200b}id")), events(FATAL));
}

#[test]
fn lines_that_a_window_of_any_width_broke_are_read_whole() {
    for width in 50..170 {
        let pieces = FATAL.lines().flat_map(|line| line.as_bytes().chunks(width));
        let cut = Vec::from_iter(pieces.map(String::from_utf8_lossy)).join("\n");
        assert_eq!(events(&cut), events(FATAL), "{cut}");
    }
    let kinds = |text: &str| Vec::from_iter(events(text).into_iter().map(|event| event.0));
    for width in 50..170 {
        let mut wrapped = String::new();
        for line in FATAL.lines() {
            let mut column = width;
            for (index, word) in line.split(' ').enumerate() {
                let fits = index > 0 && column + 1 + word.len() <= width;
                column = if fits { column + 1 + word.len() } else { word.len() };
                wrapped += &format!("{}{word}", if fits { " " } else { "\n" });
            }
        }
        assert_eq!(kinds(&wrapped), kinds(FATAL), "{wrapped}");
    }
}
