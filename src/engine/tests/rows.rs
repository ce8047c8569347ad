//! Callers' circuits that share a key, of which some have the wrong rows.

use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;

use super::fake::{Act, At, PATIENCE};
use super::rig::Rig;
use crate::api::request::Request;
use crate::backend::cpu;
use crate::diagnostics::testing::names_in;
use crate::engine::Job;
use crate::error::Error;
use crate::groth16::custom;
use crate::keys::setup;
use crate::sys::progress::silent;

/// `(x + constant) * x = y` in each of its rows, for a `y` that is off by `error`.
#[derive(Clone, Copy)]
struct Product {
    constant: u64,
    rows: usize,
    error: u64,
}

const RIGHT: Product = Product { constant: 5, rows: 3, error: 0 };
const WRONG: Product = Product { constant: 6, ..RIGHT };

impl Circuit<Scalar> for Product {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for _ in 0..self.rows {
            let x = cs.alloc(|| "x", || Ok(3.into()))?;
            let y = cs.alloc_input(|| "y", || Ok(((3 + self.constant) * 3 + self.error).into()))?;
            cs.enforce(|| "product", |a| a + x + (self.constant.into(), CS::one()), |b| b + x, |c| c + y);
        }
        Ok(())
    }
}

fn rig_with_key(name: &str) -> Rig {
    let rig = Rig::new(1, &[]);
    let (path, rows) = (rig.path(name), custom::source(RIGHT, rig.path(name)).compile(&silent).unwrap());
    setup::generate(&setup::Trapdoor::secret(), &*cpu::open(1).unwrap(), &rows, &path, None, &silent).unwrap();
    rig
}

fn submit(rig: &Rig, name: &str, circuit: Product) -> Job {
    let order = Request::circuits(vec![circuit; 4], rig.path(name)).into_order(rig.core.config()).unwrap();
    rig.core.submit(order).unwrap()
}

fn result(job: &Job) -> Result<(), Error> {
    job.wait_timeout(PATIENCE).expect("the job hangs").map(drop)
}

#[test]
fn a_wrong_circuit_does_not_fail_the_right_one_behind_it() {
    for name in ["plain", "batched"] {
        for wrong in [WRONG, Product { rows: 4, ..RIGHT }] {
            let rig = rig_with_key(name);
            let jobs = [wrong, RIGHT, wrong, RIGHT].map(|circuit| submit(&rig, name, circuit));
            assert_eq!(jobs.map(|job| result(&job).is_ok()), [false, true, false, true], "{name}");
            assert_eq!(result(&submit(&rig, name, RIGHT)), Ok(()));
            assert_eq!(rig.settles().devices[0].faults, 0);
        }
    }
}

#[test]
fn rows_are_cached_once_they_have_proved_and_wrong_ones_there_are_replaced() {
    let rig = rig_with_key("a");
    let cache = &rig.core.config().cache_dir;
    rig.cues.always(At::Run, "a", Act::Stall);
    let cancelled = submit(&rig, "a", WRONG);
    rig.cues.await_count(At::Run, "a", 1);
    assert!(cancelled.cancel() && names_in(cache).is_empty());
    rig.cues.release_all();
    assert_eq!(result(&submit(&rig, "a", RIGHT)), Ok(()));
    rig.settles();

    let key = crate::groth16::params::ParamFile::open(&rig.path("a")).unwrap().vk_digest;
    let entry = crate::groth16::cache::Entry::of_key(cache, &key);
    let [right, wrong] = [RIGHT, WRONG].map(|circuit| custom::source(circuit, rig.path("a")).compile(&silent).unwrap());
    assert!(entry.read().unwrap() == right);
    entry.keep(&wrong);
    assert_eq!(result(&submit(&rig, "a", RIGHT)), Ok(()));
    assert!(entry.read().unwrap() == right);
}

#[test]
fn a_false_witness_leaves_the_key_loaded() {
    let rig = rig_with_key("a");
    for _ in 0..2 {
        assert!(result(&submit(&rig, "a", Product { error: 1, ..RIGHT })).unwrap_err().is_bad_input());
        assert_eq!(result(&submit(&rig, "a", RIGHT)), Ok(()));
    }
    assert!(result(&submit(&rig, "a", WRONG)).is_err());
    let loads = rig.cues.count(At::Load, "a");
    assert_eq!(result(&submit(&rig, "a", RIGHT)), Ok(()));
    // The wrong circuit has had two loads of its own.
    assert_eq!((loads, rig.cues.count(At::Load, "a")), (3, 3));
}
