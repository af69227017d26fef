//! The reader, on invented lines.

use cvs_judge::Status;
use cvs_model::ending::Ending;
use cvs_model::training::Part;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::log::Reader;
use super::{Case, checks_of, not_made};

fn statuses<S: AsRef<str>>(lines: &[S], steps: u64) -> Vec<Status> {
    let mut reader = Reader::default();
    lines.iter().zip(1..).for_each(|(line, place)| _ = reader.read(line.as_ref(), place));
    let judge = |transcript| {
        let part = Part { transcript, ..not_made(0, "n", None, Ending::Imported) };
        checks_of(&Case { steps: Some(steps), ..Case::default() }, &[part])[0].status
    };
    reader.finish().into_iter().map(judge).collect()
}

fn healthy(is_megatron: bool, prefix: &str, steps: u64) -> Vec<String> {
    let line = |step: u64| match is_megatron {
        true => format!(
            "{prefix} iteration {:>6}/{steps:>6} | elapsed time per iteration (ms): 10.0 | lm loss: {}.0E+00 | loss scale: 1.0 |",
            step + 1,
            99 - step
        ),
        false => format!(
            "{prefix}completed step: {step}, seconds: 1.0, TFLOP/s: 3.0, loss: {}.000, lm_loss: 1.0",
            99 - step
        ),
    };
    (0..steps).map(line).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_log_passes_under_any_prefix_but_not_cut_short_or_with_a_nan(is_megatron: bool, prefix in "(| 3: |\\[rank7\\]:|\x1b\\[32mINFO\x1b\\[0m )", steps in 2..40u64, place: prop::sample::Index) {
        let mut lines = healthy(is_megatron, &prefix, steps);
        prop_assert_eq!(statuses(&lines, steps), [Status::Pass]);
        let place = place.index(lines.len());
        prop_assert_eq!(statuses(&lines[..place], steps), [Status::Unknown]);
        lines[place] = lines[place].replacen(" loss: ", " loss: -nan ", 1);
        prop_assert_eq!(statuses(&lines, steps), [Status::Fail]);
    }

    #[test]
    fn no_text_makes_the_reader_panic(lines in prop::collection::vec("( |completed step:|iteration|/|\\||,|:|loss|lm loss|seconds|nan|0|18446744073709551615|1e999|é|Error|Using \\(GB\\)|\\(|Num_devices:| fp8 \\.\\.\\.){0,12}", 0..9)) {
        prop_assert!(!statuses(&lines, 1000).contains(&Status::Pass));
    }
}

#[test]
fn an_exception_counts_only_where_no_step_follows_it() {
    let mut lines = healthy(false, "", 6);
    lines.insert(0, "ModuleNotFoundError: No module named 'transformer_engine'".into());
    assert_eq!(statuses(&lines, 6), [Status::Pass]);
    lines.rotate_left(1);
    assert_eq!(statuses(&lines, 6), [Status::Fail]);
}

#[test]
fn fp16_may_skip_only_its_first_steps() {
    let skipped =
        |step| format!("iteration {step}/6 | loss scale: 4096.0 | number of skipped iterations: 1 |");
    let with = |step: usize| {
        let mut lines = [vec!["  fp16 ........ True".into()], healthy(true, "", 6)].concat();
        lines[step] = skipped(step);
        statuses(&lines, 6)
    };
    assert_eq!([with(1), with(4)].concat(), [Status::Pass, Status::Fail]);
}

#[test]
fn a_saved_log_fails_for_tcp_unless_it_is_of_one_node_or_tcp_was_asked_for() {
    let with = |lines: &[&str]| {
        let of_rccl = |line: &&str| line.replace('@', ":7:9 [0] NCCL INFO ");
        statuses(&[Vec::from_iter(lines.iter().map(of_rccl)), healthy(false, "", 6)].concat(), 6)[0]
    };
    let (tcp, few, many) = ("a@Using network Socket", "Num_devices: 8, shape", "Num_devices: 16, shape");
    let nodes = |count| format!("a@comm 0x5 rank 0 nRanks 8 nNodes {count} localRanks 4");
    for failing in
        [&[tcp][..], &[tcp, many], &[tcp, few, "b@Using network Socket"], &[tcp, few, &nodes(2), &nodes(1)]]
    {
        assert_eq!(with(failing), Status::Fail, "{failing:?}");
    }
    for passing in [
        &[tcp, few][..],
        &[tcp, many, &nodes(1)],
        &["a@NET/IB : No device found.", "a@Using network Libfabric", many],
        &[many],
    ] {
        assert_eq!(with(passing), Status::Pass, "{passing:?}");
    }
    assert_eq!(with(&["a@NCCL_IB_DISABLE set by environment to 1.", tcp, many]), Status::Warn);
}

#[test]
fn maxtext_fails_where_it_trains_another_model_than_was_asked_for() {
    let warning = "WARNING:maxtext.configs.pyconfig:Model config for 'llama3.1-70b' not found at /a/b.yml";
    assert_eq!(statuses(&[vec![warning.into()], healthy(false, "", 6)].concat(), 6), [Status::Fail]);
}

#[test]
fn a_full_container_is_the_set_ups_fault() {
    let mut reader = Reader::default();
    reader.read("OSError: [Errno 28] No space left on device: '/opt/venv/aiter/jit/build'", 1);
    let kind = &reader.finish()[0].errors[0].kind;
    assert_eq!(
        crate::catalogue::named(crate::catalogue::Log::Train, kind, None).blame(),
        cvs_judge::Blame::Setup
    );
}
