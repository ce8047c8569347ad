//! The checks that every backend must pass, with bellperson and blstrs as the judges. They take seconds.

use std::fmt::Display;
use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellperson::groth16::{Parameters, create_proof, generate_random_parameters};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blst::{blst_fr, blst_p1_affine};
use blstrs::{Bls12, Fp, G1Affine, G1Projective, G2Affine, G2Projective, Scalar};
use ff::Field;
use group::Group;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::toy::{Mix, Toy, any_recipe};
use crate::backend::Device;
use crate::backend::arithmetic::Encoding;
use crate::backend::contract::{Footprint, Key, KeySource, Partial, Share, Staged, Stop, Sums};
use crate::backend::cpu::point::Point;
use crate::backend::fault::Fault;
use crate::error::{Error, Result};
use crate::groth16::assemble::{Blinding, assemble};
use crate::groth16::check::fit;
use crate::groth16::custom::span;
use crate::groth16::derived;
use crate::groth16::domain::{power, root};
use crate::groth16::params::{G1_BYTES, G2_BYTES, ParamFile};
use crate::groth16::verify::Verifier;
use crate::keys::derive::{Terms, derive};
use crate::keys::import::import;
use crate::keys::setup::{self, Trapdoor};
use crate::r1cs::compile::compile;
use crate::r1cs::compiled::{Codes, Compiled};
use crate::r1cs::synth::{erase, write_witness};
use crate::r1cs::witness::{Layout, OwnedWitness};
use crate::sys::progress::{Report, silent};
use crate::sys::scratch::Scratch;

/// A check, which is given an empty folder.
type Check = fn(&dyn Device, &Path) -> Result<()>;

const CHECKS: [(&str, Check); 9] = [
    ("transforms", transforms),
    ("multiples of the generators", multiples),
    ("proofs with bellperson's parameters", stock_parameters),
    ("equal and opposite points", twins),
    ("proofs with our parameters", own_parameters),
    ("padded witnesses", |backend, folder| padded(backend, folder, 100)),
    ("stopped runs, bad witnesses and damaged files", failures),
    ("deriving a key", derived_key),
    ("the subgroup test", subgroup),
];

/// A run of the checks whose names contain `only`.
pub struct Suite<'a> {
    /// Empty for all.
    pub only: &'a str,
    /// Is told each one's name, before and after it.
    pub report: Report<'a>,
}

impl Suite<'_> {
    /// Every check, in silence.
    pub const WHOLE: Suite<'static> = Suite { only: "", report: &silent };

    /// Runs those that every backend must pass. The error names the first to fail.
    pub fn run(&self, backend: &dyn Device) -> Result<()> {
        CHECKS.into_iter().try_for_each(|(name, check)| self.check(name, |folder| check(backend, folder)))
    }

    /// Runs one in a temporary folder, if it is wanted.
    pub(super) fn check(&self, name: &str, check: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if !name.contains(self.only) {
            return Ok(());
        }
        (self.report)(name, 0, 1);
        let folder = Scratch::new()?;
        check(folder.path()).map_err(|error| match error {
            Error::Internal(found) => Error::Internal(format!("the check of {name}: {found}")),
            other => other,
        })?;
        (self.report)(name, 1, 1);
        Ok(())
    }
}

fn expect(holds: bool, otherwise: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Internal(otherwise.to_string())) }
}

/// For a failure of the judges or of the folder.
fn internal(error: impl Display) -> Error {
    Error::Internal(error.to_string())
}

fn rng(seed: usize) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed as u64)
}

fn transforms(backend: &dyn Device, _: &Path) -> Result<()> {
    for size in (0..=14).map(|log| 1usize << log) {
        let mut rng = rng(size);
        let input: Vec<_> = (0..size).map(|_| Scalar::random(&mut rng)).collect();
        let mut values = input.clone();
        backend.ntt(&mut values, false)?;
        for index in (0..size).step_by(size / 16 + 1).chain([size - 1]) {
            let x = power(root(size, false), index);
            let expected = input.iter().rfold(Scalar::ZERO, |sum, coefficient| sum * x + coefficient);
            expect(values[index] == expected, format_args!("value {index} of {size} is wrong"))?;
        }
        backend.ntt(&mut values, true)?;
        expect(values == input, format_args!("the inverse of {size} values is wrong"))?;

        // A product whose words are next to 0 or to the modulus may need one more subtraction than any random one.
        let edge = |index| Scalar::from(blst_fr { l: [index as u64 / 2, 0, 0, 0] });
        let edges: Vec<_> = (0..size).map(|index| if index % 2 == 0 { edge(index) } else { -edge(index) }).collect();
        values.clone_from(&edges);
        [true, false].into_iter().try_for_each(|inverse| backend.ntt(&mut values, inverse))?;
        expect(values == edges, format_args!("{size} values next to 0 and to the modulus do not come back"))?;
    }
    Ok(())
}

fn multiples(backend: &dyn Device, _: &Path) -> Result<()> {
    let half = Scalar::from(2).invert().unwrap_or(Scalar::ONE);
    let edges = (0..255).step_by(5).flat_map(|bits| {
        let power = power(Scalar::from(2), bits);
        [power, -power, power.double() - Scalar::ONE]
    });
    let mut rng = rng(0);
    let mut scalars: Vec<_> = edges.chain([half, -half]).chain((0..40).map(|_| Scalar::random(&mut rng))).collect();
    let (mut g1, mut g2) = (vec![1; scalars.len() * G1_BYTES], vec![1; scalars.len() * G2_BYTES]);
    backend.g1_multiples(&scalars, Encoding::Standard, &mut g1)?;
    backend.g2_multiples(&scalars, &mut g2)?;
    for ((scalar, g1), g2) in scalars.iter().zip(g1.chunks(G1_BYTES)).zip(g2.chunks(G2_BYTES)) {
        let expected = G1Affine::from(G1Projective::generator() * scalar).to_uncompressed();
        expect(g1 == expected, format_args!("{scalar} times G1's generator is wrong"))?;
        let expected = G2Affine::from(G2Projective::generator() * scalar).to_uncompressed();
        expect(g2 == expected, format_args!("{scalar} times G2's generator is wrong"))?;
    }
    scalars[1] = Scalar::ZERO;
    backend.g1_multiples(&scalars, Encoding::Native, &mut g1)?;
    scalars.iter().zip(g1.chunks(G1_BYTES)).try_for_each(|(scalar, g1)| {
        let blst_p1_affine { x, y } = *G1Affine::from(G1Projective::generator() * scalar).as_ref();
        expect(g1 == bytemuck::bytes_of(&[x.l, y.l]), format_args!("the native encoding is wrong for {scalar}"))
    })
}

/// A circuit with its parameters, as a file and as bellperson holds them.
struct Case {
    circuit: Arc<Compiled>,
    file: ParamFile,
    stock: Parameters<Bls12>,
}

impl Case {
    /// With parameters from bellperson's generator.
    fn stock(circuit: impl Circuit<Scalar> + Copy + Send, folder: &Path) -> Result<Self> {
        let (stock, mut bytes) = (generate_random_parameters(circuit, &mut rng(1)).map_err(internal)?, Vec::new());
        let path = folder.join("stock.params");
        stock.write(&mut bytes).and_then(|()| std::fs::write(&path, bytes)).map_err(internal)?;
        Ok(Self { circuit: Arc::new(compile(erase(circuit), &silent)?), file: ParamFile::open(&path)?, stock })
    }

    /// With parameters from our setup on the backend, and the path of their derived key.
    fn own(backend: &dyn Device, circuit: Compiled, folder: &Path) -> Result<(Self, PathBuf)> {
        let (path, recipe) = (folder.join("own.params"), any_recipe(&circuit));
        setup::generate(&Trapdoor::random(rng(2)), backend, &circuit, &path, Some((folder, &recipe)), &silent)?;
        let stock = File::open(&path).and_then(|file| Parameters::read(BufReader::new(file), false));
        let file = ParamFile::open(&path)?;
        let derived = derived::path(folder, &file, &circuit);
        Ok((Self { circuit: Arc::new(circuit), file, stock: stock.map_err(internal)? }, derived))
    }

    fn source<'a>(&'a self, derived: Option<&'a Path>, stop: &'a Stop) -> KeySource<'a> {
        let (circuit, parameters, layout) = (&self.circuit, &self.file, Layout::of(&[span(self.circuit.shape)]));
        KeySource { circuit, parameters, derived, layout, lanes: 2, room: u64::MAX, share: Share::default(), stop }
    }

    fn load(&self, backend: &dyn Device, derived: Option<&Path>) -> Result<Box<dyn Key>> {
        Ok(self.load_sharing(backend, derived, 100)?.0)
    }

    /// With this percentage of any streamed points in host memory.
    fn load_sharing(
        &self,
        backend: &dyn Device,
        derived: Option<&Path>,
        percent: u64,
    ) -> Result<(Box<dyn Key>, Footprint)> {
        fit(&self.file, &self.circuit)?;
        let stop = &Stop::default();
        let source = self.source(derived, stop);
        let (footprint, before) = (backend.footprint(&source), backend.info());
        let streamed_bytes = footprint.streamed_bytes;
        let share = Share::new(streamed_bytes, streamed_bytes * percent / 100);
        let key = backend.load(&KeySource { share, ..source }, &silent)?;
        let allowed = before.peak_bytes.max(before.used_bytes + footprint.device_bytes);
        expect(backend.info().peak_bytes <= allowed, "a key takes more of the card than was planned")?;
        Ok((key, footprint))
    }

    /// A load that is told to stop at its first piece must end, and hold nothing.
    fn stops_loading(&self, backend: &dyn Device, derived: Option<&Path>) -> Result<()> {
        let (stop, before) = (&Stop::default(), backend.info().used_bytes);
        let error = backend.load(&self.source(derived, stop), &|_, _, _| stop.raise()).err();
        expect(error == Some(Fault::Cancelled), format_args!("a stopped load gives {error:?}"))?;
        expect(backend.info().used_bytes == before, "a stopped load keeps memory")
    }

    /// A derived key ends in its recipe, which is checked apart from its points.
    #[cfg(feature = "cuda")]
    fn damage_last_point(&self, derived: &Path) -> Result<()> {
        let key = derived::DerivedFile::open(derived, &self.file, &self.circuit)?;
        flip_bit_before(derived, key.binding().end_of_points())
    }

    fn witness(&self, circuit: impl Circuit<Scalar> + Copy + Send) -> Result<OwnedWitness> {
        OwnedWitness::build(&[span(self.circuit.shape)], |_, writer| write_witness(erase(circuit), writer))
    }

    fn verifies(&self, sums: &Sums, witness: &OwnedWitness) -> bool {
        let inputs: Vec<_> = witness.view().unpacked().take(self.circuit.shape.inputs).skip(1).collect();
        Verifier::new(&self.file.vk).verify(&assemble(&self.file.vk, sums, &Blinding::random()), &inputs)
    }

    /// Proves two witnesses, staged together, with each key. Every proof must be bellperson's.
    fn compare(&self, keys: &[&dyn Key], circuits: [impl Circuit<Scalar> + Copy + Send; 2], what: &str) -> Result<()> {
        self.compare_with(keys, circuits, [self.witness(circuits[0])?, self.witness(circuits[1])?], what)
    }

    fn compare_with(
        &self,
        keys: &[&dyn Key],
        circuits: [impl Circuit<Scalar> + Send; 2],
        witnesses: [OwnedWitness; 2],
        what: &str,
    ) -> Result<()> {
        let s = Scalar::random(rng(3));
        let expected = circuits.map(|circuit| create_proof(circuit, &self.stock, Scalar::ZERO, s).map_err(internal));
        for key in keys {
            let staged = [key.stage(witnesses[0].view())?, key.stage(witnesses[1].view())?];
            let sums = complete(*key, staged.into_iter().map(run_to_end).collect::<Result<_>>()?)?;
            for ((sums, expected), witness) in sums.into_iter().zip(expected.clone()).zip(&witnesses) {
                let (proof, expected) = (assemble(&self.file.vk, &sums, &Blinding::fixed_for_tests(s)), expected?);
                let equal = [proof.a == expected.a, proof.b == expected.b, proof.c == expected.c];
                let what = format!("{what}, {} a derived key", if key.is_derived() { "with" } else { "without" });
                expect(equal == [true; 3], format_args!("{what}: A, B and C are bellperson's: {equal:?}"))?;
                expect(self.verifies(&sums, witness), format_args!("{what}: the blinded proof does not verify"))?;
            }
        }
        Ok(())
    }
}

fn run_to_end<T>(mut staged: Box<dyn Staged<T> + '_>) -> Result<T> {
    staged.run(&mut || Ok(()))?;
    Ok(staged.finish()?.0)
}

/// Sweeps what the partitions have left, if anything.
fn complete(key: &dyn Key, partials: Vec<Partial>) -> Result<Vec<Sums>> {
    let (sums, deferred): (Vec<_>, Vec<_>) =
        partials.into_iter().map(|partial| (partial.sums, partial.deferred)).unzip();
    let Some(deferred) = deferred.into_iter().collect() else { return Ok(sums) };
    Ok(sums.into_iter().zip(run_to_end(key.sweep(deferred)?)?).map(|(own, swept)| own + swept).collect())
}

fn prove(key: &dyn Key, witness: &OwnedWitness) -> Result<Sums> {
    Ok(complete(key, vec![run_to_end(key.stage(witness.view())?)?])?[0])
}

/// Witnesses that end in copies of a block. Two have the same length of padding, and so share its sums.
pub fn padded(backend: &dyn Device, folder: &Path, percent: u64) -> Result<()> {
    let toy = Toy::new(Mix::Sums, 23, 15).repeated(30);
    let (case, derived) = Case::own(backend, toy.compiled()?, folder)?;
    let (key, _) = case.load_sharing(backend, Some(&derived), percent)?;
    [[29, 1], [29, 0]].into_iter().zip([1, 2]).try_for_each(|(copies, seed)| {
        let toys = copies.map(|copies| toy.with_values(seed).padded(copies));
        case.compare_with(&[&*key], toys, [toys[0].witness()?, toys[1].witness()?], &format!("{copies:?} copies"))
    })
}

/// Proofs in several chunks, for a backend that streams or batches. `percent` of the streamed points are in host memory,
/// and if it `postpones`, it must leave the quotients to the sweep.
#[cfg(feature = "cuda")]
pub fn streamed(backend: &dyn Device, folder: &Path, percent: u64, postpones: bool) -> Result<()> {
    let toy = Toy::new(Mix::Sums, 350, 14).repeated(3);
    let (case, derived) = Case::own(backend, toy.compiled()?, folder)?;
    let load = |derived| case.load_sharing(backend, derived, percent);
    let keys = [load(None)?.0, load(Some(&derived))?.0];
    expect(keys[1].is_derived(), "the derived key is not used")?;
    expect(keys[0].stage(toy.witness()?.view())?.needs_turn() != postpones, "quotients do not run where they should")?;
    case.compare(&[&*keys[0], &*keys[1]], [toy, toy.with_values(99)], &format!("{toy:?}"))
}

/// Full batches, stopped ones and damaged files, for the same.
#[cfg(feature = "cuda")]
pub fn batches(backend: &dyn Device, folder: &Path, percent: u64) -> Result<()> {
    let load = |case: &Case, derived| case.load_sharing(backend, derived, percent);
    let small = Toy::new(Mix::Mixed, 45, 13).repeated(2);
    let (case, derived) = Case::own(backend, small.compiled()?, folder)?;
    case.damage_last_point(&derived)?;
    let (key, footprint) = load(&case, Some(&derived))?;
    expect(!key.is_derived(), "a damaged derived key is used")?;
    // The stock path packs a variable as a bit whenever it is 0 or 1, so these differ in their masks.
    let witnesses =
        (0..footprint.batch as u64).map(|seed| case.witness(small.with_values(seed))).collect::<Result<Vec<_>>>()?;
    for pauses in (0..40).step_by(9).take(footprint.lanes + 1) {
        let mut left = 0..pauses;
        let mut pause = || left.next().map(drop).ok_or(Fault::Cancelled);
        let mut staged = key.stage(witnesses[0].view())?;
        if staged.run(&mut pause).is_ok()
            && let Some(deferred) = staged.finish()?.0.deferred
        {
            let _ = key.sweep(vec![deferred])?.run(&mut pause);
        }
    }
    let partials = witnesses.iter().map(|witness| run_to_end(key.stage(witness.view())?)).collect::<Result<_>>()?;
    let mut proved = complete(&*key, partials)?.into_iter().zip(&witnesses);
    expect(proved.all(|(sums, witness)| case.verifies(&sums, witness)), "a proof of a full batch does not verify")?;
    drop(key);

    flip_last_bit(case.file.path())?;
    let key = load(&case, None);
    let again = || prove(&*key.as_ref().map_err(Error::clone)?.0, &witnesses[0]);
    expect(matches!(again(), Err(Error::Parameters { .. })), "a point off the curve goes unnoticed")?;
    // A resident point is found by the load.
    if key.is_err() {
        return Ok(());
    }
    // The last point is in host memory only if all are, and then that copy stays damaged.
    flip_last_bit(case.file.path())?;
    let blames_no_file = if percent == 100 { matches!(again(), Err(Error::Device(_))) } else { again().is_ok() };
    expect(blames_no_file, "a sound file is blamed")
}

/// A key that has left the card must come back from the host's memory alone, with and without a derived key.
#[cfg(feature = "cuda")]
pub fn returning(backend: &dyn Device, folder: &Path) -> Result<()> {
    let toy = Toy::new(Mix::Sums, 45, 16).repeated(2);
    let (case, derived) = Case::own(backend, toy.compiled()?, folder)?;
    let stop = &Stop::default();
    let source = case.source(None, stop);
    let Footprint { streamed_bytes, point_bytes, .. } = backend.footprint(&source);
    let leave = |derived| {
        let first = KeySource { derived, share: Share::new(streamed_bytes, streamed_bytes), ..source };
        let copy = backend.load(&first, &silent)?.whole_host_copy(stop)?;
        Ok::<_, Error>((KeySource { share: Share { host_bytes: point_bytes, ..first.share }, ..first }, copy))
    };
    let left = [leave(None)?, leave(Some(&*derived))?];
    case.damage_last_point(&derived)?;
    File::create(case.file.path()).map_err(internal)?;
    let keys = [backend.load(&left[0].0, &silent)?, backend.load(&left[1].0, &silent)?];
    expect(keys[1].is_derived(), "the derived key is read again")?;
    case.compare(&[&*keys[0], &*keys[1]], [toy, toy.with_values(99)], "after a return")
}

fn stock_parameters(backend: &dyn Device, folder: &Path) -> Result<()> {
    // Among them: nothing but the shared row, domains that are exactly full, and some that overflow by one.
    let toys = [
        Toy::new(Mix::Bits, 0, 1).repeated(0),
        Toy::new(Mix::Fields, 0, 2),
        Toy::new(Mix::Bits, 1, 3),
        Toy::new(Mix::Mixed, 61, 4),
        Toy::new(Mix::Bits, 508, 5),
        Toy::new(Mix::Fields, 125, 6),
        Toy::new(Mix::Mixed, 150, 7).repeated(3),
    ];
    toys.into_iter().try_for_each(|toy| {
        let case = Case::stock(toy, folder)?;
        case.compare(&[&*case.load(backend, None)?], [toy, toy.with_values(99)], &format!("{toy:?}"))
    })
}

/// Variables of one value whose columns are equal or opposite, and so are their points.
#[derive(Clone, Copy)]
struct Twins(Scalar);

impl Circuit<Scalar> for Twins {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for (plus, minus) in [(2, 0), (1, 1), (40, 0), (20, 20), (3, 2)] {
            let mut sum = bellperson::LinearCombination::zero();
            for index in 0..plus + minus {
                let twin = cs.alloc(|| "twin", || Ok(self.0))?;
                sum = if index < plus { sum + twin } else { sum - twin };
            }
            let square = cs.alloc(|| "square", || Ok((self.0 * Scalar::from(plus - minus)).square()))?;
            cs.enforce(|| "row", |lc| lc + &sum, |lc| lc + &sum, |lc| lc + square);
        }
        Ok(())
    }
}

fn twins(backend: &dyn Device, folder: &Path) -> Result<()> {
    let case = Case::stock(Twins(Scalar::ONE), folder)?;
    let key = case.load(backend, None)?;
    case.compare(&[&*key], [Scalar::ONE, Scalar::random(rng(4))].map(Twins), "twins of 1 and of a random value")?;
    case.compare(&[&*key], [Scalar::ZERO, -Scalar::ONE].map(Twins), "twins of 0 and of -1")
}

/// The same circuit with codes that need more than two bytes.
fn with_wide_codes(mut circuit: Compiled) -> Compiled {
    const PADDING: u32 = 1 << 16;
    circuit.coefficients.splice(2..2, (0..PADDING).map(|filler| Scalar::from(u64::from(filler) + (1 << 40) + 1)));
    for matrix in circuit.blocks.iter_mut().flat_map(|block| &mut block.matrices) {
        let codes = (0..matrix.columns.len()).map(|term| matrix.codes.get(term));
        matrix.codes = Codes::Wide(codes.map(|code| if code < 2 { code } else { code + PADDING }).collect());
    }
    circuit
}

fn own_parameters(backend: &dyn Device, folder: &Path) -> Result<()> {
    let toys = [Toy::new(Mix::Mixed, 1500, 8).repeated(3), Toy::new(Mix::Fields, 200, 9), Toy::new(Mix::Bits, 9, 10)];
    toys.into_iter().enumerate().try_for_each(|(index, toy)| {
        let circuit = if index == 1 { with_wide_codes(toy.compiled()?) } else { toy.compiled()? };
        let (case, derived) = Case::own(backend, circuit, &folder.join(index.to_string()))?;
        let keys = [case.load(backend, None)?, case.load(backend, Some(&derived))?];
        expect(!keys[0].is_derived() && keys[1].is_derived(), "the derived key is not used")?;
        case.compare(&[&*keys[0], &*keys[1]], [toy, toy.with_values(99)], &format!("{toy:?}"))
    })
}

fn flip_last_bit(path: &Path) -> Result<()> {
    flip_bit_before(path, std::fs::metadata(path).map_err(internal)?.len())
}

fn flip_bit_before(path: &Path, end: u64) -> Result<()> {
    let flip = || {
        let file = File::options().read(true).write(true).open(path)?;
        let (at, mut byte) = (end - 1, [0]);
        file.read_exact_at(&mut byte, at)?;
        file.write_all_at(&[byte[0] ^ 1], at)
    };
    flip().map_err(internal)
}

fn failures(backend: &dyn Device, folder: &Path) -> Result<()> {
    let toy = Toy::new(Mix::Mixed, 100, 11);
    let (case, derived) = Case::own(backend, toy.compiled()?, folder)?;
    let (good, bad) = (toy.witness()?, toy.broken_at(50).witness()?);
    for derived in [None, Some(&*derived)] {
        let key = case.load(backend, derived)?;
        // More often than there are lanes, so that one that is not given back would be missed.
        for _ in 0..3 {
            let stopped = key.stage(good.view())?.run(&mut || Err(Fault::Cancelled));
            expect(stopped == Err(Fault::Cancelled), "a run goes on after its pause has failed")?;
        }
        expect(!case.verifies(&prove(&*key, &bad)?, &bad), "a bad witness gives a proof that verifies")?;
        expect(case.verifies(&prove(&*key, &good)?, &good), "a key is spoilt by stopped and bad runs")?;
    }

    flip_last_bit(&derived)?;
    for derived in [derived, folder.join("missing")] {
        let key = case.load(backend, Some(&derived))?;
        let works = !key.is_derived() && case.verifies(&prove(&*key, &good)?, &good);
        expect(works, "the backend cannot do without a damaged or missing derived key")?;
    }
    flip_last_bit(case.file.path())?;
    expect(matches!(case.load(backend, None), Err(Error::Parameters { .. })), "a point off the curve is loaded")
}

/// The public route against the shortcut of setup.
pub fn derived_key(backend: &dyn Device, folder: &Path) -> Result<()> {
    let (case, shortcut) = Case::own(backend, Toy::new(Mix::Sums, 100, 12).repeated(2).compiled()?, folder)?;
    [None, Some(&*shortcut)].into_iter().try_for_each(|derived| case.stops_loading(backend, derived))?;
    let recipe = (&*case.circuit, &any_recipe(&case.circuit));
    let public = derive(Terms::USUAL, backend, &case.file, recipe, &folder.join("public"), &silent)?;
    let imported = import(backend, &case.file, recipe, (&public, &folder.join("fleet")), &silent)?;
    let [shortcut, public] = [shortcut, imported].map(|path| std::fs::read(path).map_err(internal));
    expect(shortcut? == public?, "the public route and setup give different keys")
}

/// Sound points pass, also beside the identity. One with a part of order 3, or of any other, does not.
fn subgroup(backend: &dyn Device, _: &Path) -> Result<()> {
    let multiple = |factor: u64| G1Projective::generator() * Scalar::from(factor).invert().unwrap_or(Scalar::ZERO);
    let of_order_three = Point { x: Fp::ZERO, y: Fp::ONE.double() }.projective();
    let on_curve =
        |x: u64| Some(Point { x: Fp::from(x), y: Fp::from(x * x * x + 4).sqrt().into_option()? }.projective());
    let any = (1..).find_map(on_curve).expect("half of all numbers are an x");
    for (last, is_inside) in [(multiple(70), true), (multiple(70) + of_order_three, false), (any, false)] {
        let mut bytes = vec![0; 40 * G1_BYTES];
        let points = Point::normalize(&(0..39).map(multiple).chain([last]).collect::<Vec<_>>());
        points.into_iter().zip(bytes.chunks_mut(G1_BYTES)).for_each(|(point, bytes)| point.to_native(bytes));
        expect(backend.g1_in_subgroup(&bytes)? == is_inside, "the subgroup test gives a wrong answer")?;
    }
    Ok(())
}
