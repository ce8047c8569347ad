//! Feeds a target with damaged copies of its seeds. The library's tests and the program's both include this file.
//!
//! An ordinary test run makes a few seeded edits to each copy. In the build that tools/fuzz.sh makes, the same
//! test hands the target to libFuzzer instead.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;
use std::{env, fs, panic, process, slice};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

/// Panics if the reader misbehaves, and otherwise tells whether it accepted the bytes.
type Target = Box<dyn Fn(&[u8]) -> bool + Send + Sync>;

/// Runs a target on `cases` damaged seeds. It must accept every seed, which shows that it gets past the
/// reader's first checks.
pub fn run(cases: u32, seeds: &[Vec<u8>], target: impl Fn(&[u8]) -> bool + Send + Sync + 'static) {
    for (index, seed) in seeds.iter().enumerate() {
        assert!(target(seed), "seed {index} is refused");
    }
    if cfg!(fuzzing) { run_libfuzzer(seeds, Box::new(target)) } else { run_seeded(cases, seeds, &target) }
}

/// Replaces `cut` bytes with others.
#[derive(Clone, Debug)]
struct Edit {
    at: Index,
    /// Headers and counts are mostly at the front, so half of the edits stay there.
    near_front: bool,
    cut: usize,
    put: Vec<u8>,
}

impl Edit {
    fn any() -> impl Strategy<Value = Self> {
        let counts = select(vec![0u32, 1, 2, 1 << 16, 1 << 24, u32::MAX >> 1, u32::MAX]);
        let change = prop_oneof![
            4 => any::<u8>().prop_map(|byte| (1, vec![byte])),
            2 => counts.prop_map(|count| (4, count.to_le_bytes().to_vec())),
            2 => (0..4usize, "[0-9]{0,20}|[-,:=\n\"{}\\[\\]]").prop_map(|(cut, text)| (cut, text.into_bytes())),
            1 => Just((usize::MAX, Vec::new())),
        ];
        (any::<(Index, bool)>(), change).prop_map(|((at, near_front), (cut, put))| Self { at, near_front, cut, put })
    }

    fn apply(self, bytes: &mut Vec<u8>) {
        let at = self.at.index(1 + if self.near_front { bytes.len().min(256) } else { bytes.len() });
        bytes.splice(at..at.saturating_add(self.cut).min(bytes.len()), self.put);
    }
}

fn run_seeded(cases: u32, seeds: &[Vec<u8>], target: &dyn Fn(&[u8]) -> bool) {
    let config = ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    let refused = Cell::new(0);
    let case = |(seed, edits): (usize, Vec<Edit>)| {
        let mut bytes = seeds[seed].clone();
        edits.into_iter().for_each(|edit| edit.apply(&mut bytes));
        refused.set(refused.get() + u32::from(!target(&bytes)));
        Ok(())
    };
    TestRunner::new(config).run(&(0..seeds.len(), prop::collection::vec(Edit::any(), 1..4)), case).unwrap();
    assert_ne!(refused.get(), 0, "no damage was noticed");
}

/// `FUZZ_SEEDS` names a folder for the seeds, and `FUZZ_ARGUMENTS` has libFuzzer's, one on each line.
fn run_libfuzzer(seeds: &[Vec<u8>], target: Target) {
    type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(count: *mut c_int, arguments: *mut *mut *const c_char, callback: Callback) -> c_int;
    }
    static TARGET: OnceLock<Target> = OnceLock::new();
    unsafe extern "C" fn call(data: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer passes an allocation of `length` bytes, which lives until this returns.
        let bytes = if length == 0 { &[] } else { unsafe { slice::from_raw_parts(data, length) } };
        TARGET.wait()(bytes);
        0
    }

    assert!(TARGET.set(target).is_ok(), "a process fuzzes one target");
    let [folder, arguments] =
        ["FUZZ_SEEDS", "FUZZ_ARGUMENTS"].map(|name| env::var(name).expect("tools/fuzz.sh sets it"));
    seeds.iter().enumerate().for_each(|(index, seed)| fs::write(format!("{folder}/seed-{index}"), seed).unwrap());
    // A panic is a finding even on a thread that would catch it.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print(panic);
        process::abort()
    }));
    let arguments: Vec<_> = ["fuzz"].into_iter().chain(arguments.lines()).map(|a| CString::new(a).unwrap()).collect();
    let mut pointers: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: the pointers are to as many C strings as the count says, which outlive the call.
    let status = unsafe { LLVMFuzzerRunDriver(&mut (arguments.len() as c_int), &mut pointers.as_mut_ptr(), call) };
    assert_eq!(status, 0);
}
