//! One job of a soak: what it proves, what is done to it, and whether it ends as it should.

use std::fs::File;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bellperson::groth16::{PreparedVerifyingKey, Proof, VerifyingKey, prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringprover::internal::{self, INJECTED, Mix, Toy};
use ringprover::{Engine, Error, Priority, Request};

use super::tally::{Ending, Fate};
use crate::cli::input::InputFile;

const PRIORITIES: [Priority; 4] = [Priority::Low, Priority::Normal, Priority::High, Priority::Critical];
/// How the engine tells of a card that keeps giving wrong results, or has been given up.
const AFTER_FAULTS: [&str; 3] = ["miscalculating", "out of service", "no card is left"];
const PROOF_BYTES: usize = 192;

enum Source {
    Toy { toy: Toy, parameters: PathBuf, key: Box<PreparedVerifyingKey<Bls12>> },
    Input(InputFile),
}

struct Subject {
    name: String,
    source: Source,
    /// How long its last proof took, which sets the times of cancellations.
    latency: Mutex<Duration>,
}

/// All that a soak proves: first the toy circuits, and then the inputs.
pub struct Subjects {
    all: Vec<Subject>,
    toys: usize,
    input_share: u32,
    seed: u64,
}

/// What is done to a job.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Twist {
    /// Nothing, and no faults are injected meanwhile.
    Spared,
    Nothing,
    /// After this share of the usual latency.
    Cancel(f64),
    Drop(f64),
    /// Its circuit is evicted afterwards, unless another job needs it.
    Evict,
    /// Only for toy circuits, as is the next.
    FalseWitness,
    Panic,
}

/// One job.
#[derive(Debug)]
pub struct Plan {
    number: u64,
    subject: usize,
    priority: Priority,
    /// A seed for each partition of a toy circuit.
    witnesses: Vec<u64>,
    twist: Twist,
}

/// A toy circuit, whose synthesis may panic.
#[derive(Clone)]
struct Fragile(Toy, bool);

impl Circuit<Scalar> for Fragile {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, system: &mut CS) -> Result<(), SynthesisError> {
        if self.1 { resume_unwind(Box::new(INJECTED)) } else { self.0.synthesize(system) }
    }
}

impl Subjects {
    /// Makes the toy circuits' parameters in `scratch`.
    pub fn new(inputs: Vec<InputFile>, input_share: u32, seed: u64, scratch: &Path) -> Result<Self> {
        let subject = |name, source| Subject { name, source, latency: Mutex::default() };
        let mut all = Vec::new();
        for (name, toy) in [
            ("toy bits", Toy::new(Mix::Bits, 120, 1)),
            ("toy fields", Toy::new(Mix::Fields, 20, 2)),
            ("toy mixed", Toy::new(Mix::Mixed, 70, 3).repeated(3)),
        ] {
            let [parameters, key] = internal::make_toy_parameters(toy, &scratch.join(name))?;
            let key = Box::new(prepare_verifying_key(&VerifyingKey::read(File::open(key)?)?));
            all.push(subject(name.to_owned(), Source::Toy { toy, parameters, key }));
        }
        let toys = all.len();
        for file in inputs {
            let input = file.parse()?;
            all.push(subject(format!("{} {}", input.kind(), input.size()), Source::Input(file)));
        }
        Ok(Self { all, toys, input_share, seed })
    }

    /// A job of one subject that must succeed, if there are so many.
    pub fn plain(&self, subject: usize) -> Option<Plan> {
        let plan = Plan { number: 0, subject, priority: Priority::Normal, witnesses: vec![0], twist: Twist::Spared };
        (subject < self.all.len()).then_some(plan)
    }

    /// The job that the seed gives for a number.
    pub fn random(&self, number: u64) -> Plan {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        rng.set_stream(number);
        let is_toy = !rng.gen_ratio(self.input_share, 100);
        let twist = match rng.gen_range(0..100) {
            0..8 => Twist::Cancel(rng.r#gen()),
            8..12 => Twist::Drop(rng.r#gen()),
            12..22 if is_toy => Twist::Evict,
            22..24 if is_toy => Twist::FalseWitness,
            24..26 if is_toy => Twist::Panic,
            _ => Twist::Nothing,
        };
        Plan {
            number,
            subject: rng.gen_range(if is_toy { 0..self.toys } else { self.toys..self.all.len() }),
            priority: PRIORITIES[rng.gen_range(0..PRIORITIES.len())],
            witnesses: (0..rng.gen_range(1..=4)).map(|_| rng.r#gen()).collect(),
            twist,
        }
    }

    /// Runs a job. An error is a fault of the product.
    pub fn run(&self, engine: &Engine, plan: &Plan) -> Result<Ending> {
        let (subject, start) = (&self.all[plan.subject], Instant::now());
        let fate = subject.run(engine, plan).with_context(|| format!("job {} ({})", plan.number, subject.name))?;
        Ok(Ending { subject: subject.name.clone(), fate, latency: start.elapsed() })
    }
}

impl Subject {
    fn run(&self, engine: &Engine, plan: &Plan) -> Result<Fate> {
        let job = engine.submit(self.request(plan)?.priority(plan.priority))?;
        if let Twist::Cancel(share) | Twist::Drop(share) = plan.twist {
            let delay = self.latency.lock().mul_f64(share);
            if job.wait_timeout(delay).is_none() && matches!(plan.twist, Twist::Drop(_)) {
                return Ok(Fate::Dropped);
            }
        }
        let was_cancelled = matches!(plan.twist, Twist::Cancel(_)) && job.cancel();
        let result = job.wait();
        if let (Twist::Evict, Source::Toy { parameters, .. }) = (plan.twist, &self.source) {
            engine.evict_circuit(parameters);
        }
        let error = match result {
            Ok(proof) => {
                ensure!(!was_cancelled, "it was cancelled, and still gave a proof");
                ensure!(!matches!(plan.twist, Twist::FalseWitness | Twist::Panic), "it cannot be proved, and was");
                ensure!(self.accepts(plan, proof.bytes())?, "it gave a proof that does not verify");
                *self.latency.lock() = proof.timings().total;
                return Ok(Fate::Proved);
            }
            Err(error) => error,
        };
        match (&error, plan.twist) {
            (_, Twist::Spared) => Err(error.into()),
            (Error::Cancelled, _) if was_cancelled => Ok(Fate::Cancelled),
            (Error::Input(_), Twist::FalseWitness) => Ok(Fate::Refused),
            (Error::Device(text), _) if AFTER_FAULTS.iter().any(|words| text.contains(words)) => Ok(Fate::Faulted),
            _ if error.to_string().contains(INJECTED) => Ok(Fate::Faulted),
            _ => bail!("it failed for a reason that was not injected: {error}"),
        }
    }

    fn request(&self, plan: &Plan) -> Result<Request> {
        let (toy, parameters) = match &self.source {
            Source::Toy { toy, parameters, .. } => (toy, parameters),
            Source::Input(file) => return Ok(file.parse()?.into()),
        };
        let mut circuits: Vec<_> = plan.witnesses.iter().map(|&seed| Fragile(toy.with_values(seed), false)).collect();
        let last = circuits.last_mut().expect("a job has a partition");
        match plan.twist {
            Twist::FalseWitness => last.0 = last.0.broken_at(5),
            Twist::Panic => last.1 = true,
            _ => {}
        }
        Ok(Request::circuits(circuits, parameters))
    }

    /// The verdict of Filecoin's verifier, or for a toy circuit of bellperson's.
    fn accepts(&self, plan: &Plan, bytes: &[u8]) -> Result<bool> {
        let (toy, key) = match &self.source {
            Source::Toy { toy, key, .. } => (toy, key),
            Source::Input(file) => return Ok(internal::verify_measured(&file.parse()?, bytes)?),
        };
        let holds = |(bytes, &seed): (&[u8], &u64)| {
            let inputs = toy.with_values(seed).public_inputs();
            Proof::read(bytes).is_ok_and(|proof| verify_proof(key, &proof, &inputs).is_ok_and(|holds| holds))
        };
        let is_whole = bytes.len() == PROOF_BYTES * plan.witnesses.len();
        Ok(is_whole && bytes.chunks(PROOF_BYTES).zip(&plan.witnesses).all(holds))
    }
}
