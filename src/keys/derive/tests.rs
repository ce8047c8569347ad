use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use blstrs::Scalar;
use ff::Field;

use super::run::{A_SUMS, B_ROWS, C_SUMS, G};
use super::*;
use crate::backend::Device;
use crate::backend::arithmetic::{Decimation, Encoding, Factor, Points};
use crate::backend::fault::{self, Fault};
use crate::diagnostics::testing::names_in;
use crate::diagnostics::toy::{Mix, Toy, any_recipe};
use crate::error::Error;
use crate::groth16::cache::Entry;
use crate::groth16::derived;
use crate::groth16::domain::powers;
use crate::groth16::params::Query;
use crate::keys::setup;
use crate::r1cs::compiled::{B, C};
use crate::r1cs::linear::Linear;
use crate::r1cs::offsets::Offsets;
use crate::sys::files::tests::FullDisk;
use crate::sys::progress::silent;

/// A backend that fails once it has run a number of steps.
struct Mortal {
    inner: Arc<dyn Device>,
    steps_left: AtomicUsize,
}

struct MortalPoints<'a>(Box<dyn Points + 'a>, &'a AtomicUsize);

impl MortalPoints<'_> {
    fn step(&self) -> fault::Result<()> {
        self.1.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).map(drop).map_err(|_| Fault::Cancelled)
    }
}

impl Points for MortalPoints<'_> {
    fn butterflies(&mut self, half: usize, decimation: Decimation, inverse: bool) -> fault::Result<()> {
        self.step().and_then(|()| self.0.butterflies(half, decimation, inverse))
    }

    fn multiply(&mut self, factor: Factor) -> fault::Result<()> {
        self.step().and_then(|()| self.0.multiply(factor))
    }

    fn download(&self, out: &mut [u8]) -> fault::Result<()> {
        self.0.download(out)
    }
}

impl Arithmetic for Mortal {
    fn ntt(&self, _: &mut [Scalar], _: bool) -> fault::Result<()> {
        unreachable!("the public route has no scalars to transform")
    }

    fn g1_multiples(&self, _: &[Scalar], _: Encoding, _: &mut [u8]) -> fault::Result<()> {
        unreachable!("the public route knows no logarithms")
    }

    fn g2_multiples(&self, _: &[Scalar], _: &mut [u8]) -> fault::Result<()> {
        unreachable!("the public route knows no logarithms")
    }

    fn g1_in_subgroup(&self, _: &[u8]) -> crate::backend::fault::Result<bool> {
        unreachable!("a derivation tests no points")
    }

    fn g1_sum(&self, _: &[u8], _: &[Scalar]) -> crate::backend::fault::Result<blstrs::G1Projective> {
        unreachable!("a derivation has no MSM")
    }

    fn upload_points(&self, native: &[u8]) -> fault::Result<Box<dyn Points + '_>> {
        Ok(Box::new(MortalPoints(self.inner.upload_points(native)?, &self.steps_left)))
    }
}

struct Fixture {
    folder: tempfile::TempDir,
    backend: Mortal,
    circuit: Compiled,
    recipe: Recipe,
    parameters: ParamFile,
    /// The key that setup made from the trapdoor.
    expected: Vec<u8>,
}

/// The steps of a whole run on a domain of 2^7: four transforms and five multiplications.
const STEPS: usize = 4 * 7 + 5;

impl Fixture {
    fn new() -> Self {
        Self::with(Recipe::first)
    }

    fn with(recipe: fn(&Compiled) -> Recipe) -> Self {
        let (folder, inner) = (tempfile::tempdir().unwrap(), cpu::open(2).unwrap());
        let circuit = Toy::new(Mix::Sums, 40, 3).repeated(3).compiled().unwrap();
        let recipe = recipe(&circuit);
        let [params, shortcut] = ["toy.params", "shortcut"].map(|name| folder.path().join(name));
        setup::generate(&setup::Trapdoor::secret(), &*inner, &circuit, &params, Some((&shortcut, &recipe)), &silent)
            .unwrap();
        let parameters = ParamFile::open(&params).unwrap();
        let expected = std::fs::read(derived::path(&shortcut, &parameters, &circuit)).unwrap();
        Self {
            folder,
            backend: Mortal { inner, steps_left: AtomicUsize::new(0) },
            circuit,
            recipe,
            parameters,
            expected,
        }
    }

    fn cache(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    fn key(&self) -> PathBuf {
        derived::path(&self.cache(), &self.parameters, &self.circuit)
    }

    fn run(&self, steps: usize) -> Result<Vec<u8>> {
        self.backend.steps_left.store(steps, Relaxed);
        let path = derive(
            Terms { interval: Duration::ZERO, memory: None },
            &self.backend,
            &self.parameters,
            (&self.circuit, &self.recipe),
            &self.cache(),
            &silent,
        )?;
        Ok(std::fs::read(path).unwrap())
    }
}

fn with_offsets(circuit: &Compiled) -> Recipe {
    Recipe { folded: Vec::new(), ..any_recipe(circuit) }
}

/// As a PoSt's is.
fn folded_without_offsets(circuit: &Compiled) -> Recipe {
    Recipe { offsets: Offsets::zero(circuit), ..any_recipe(circuit) }
}

fn flip_last_byte(path: &Path) {
    let mut bytes = std::fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn the_public_route_gives_the_shortcuts_bytes_and_repairs_a_damaged_key() {
    let fixture = Fixture::new();
    assert!(fixture.run(STEPS).unwrap() == fixture.expected);
    assert_eq!(std::fs::read_dir(fixture.cache()).unwrap().count(), 1, "only the key is left");
    assert!(fixture.run(0).unwrap() == fixture.expected, "an intact key needs no work");
    flip_last_byte(&fixture.key());
    assert!(fixture.run(STEPS).unwrap() == fixture.expected);
}

#[test]
fn an_interruption_after_any_step_repeats_no_work() {
    let fixture = Fixture::new();
    for _ in 1..STEPS {
        assert_eq!(fixture.run(1), Err(Error::Cancelled));
        assert!(!fixture.key().exists());
    }
    assert!(fixture.run(1).unwrap() == fixture.expected);
}

/// `serve --derive` makes way for jobs by blocking in the report, so a fold that made none would keep every core.
#[test]
fn a_fold_runs_beside_the_next_transform_and_a_report_can_hold_it() {
    let Fixture { backend, parameters, circuit, recipe, folder, expected } = &Fixture::new();
    let [(is_folding, folding), (has_stepped, stepped)] = [(); 2].map(|()| crossbeam::channel::unbounded());
    let (held, patience) = (AtomicUsize::new(0), Duration::from_secs(60));
    let report = |stage: &str, done, total| match rayon::current_thread_index() {
        Some(_) if held.fetch_add(1, Relaxed) == 0 => {
            is_folding.send(()).unwrap();
            stepped.recv_timeout(patience).unwrap();
        }
        None if stage == G.1 && done == 1 => folding.recv_timeout(patience).unwrap(),
        None if stage == G.1 && done == total => has_stepped.send(()).unwrap(),
        _ => {}
    };
    let key = derive(Terms::USUAL, &*backend.inner, parameters, (circuit, recipe), folder.path(), &report).unwrap();
    assert!(std::fs::read(key).unwrap() == *expected);
}

/// The further steps for offsets in B: two transforms and two multiplications.
const STEPS_FOR_A: usize = 2 * 7 + 2;

#[test]
fn version_2_is_derived_without_repeating_work_and_its_offsets_are_checked() {
    let fixture = Fixture::with(with_offsets);
    assert!(fixture.expected.starts_with(b"ringderived v002"));
    (1..STEPS + STEPS_FOR_A).for_each(|_| assert_eq!(fixture.run(1), Err(Error::Cancelled)));
    assert!(fixture.run(1).unwrap() == fixture.expected);
    flip_last_byte(&fixture.key());
    assert_eq!(fixture.run(0), Err(Error::Cancelled));
}

#[test]
fn version_1_is_upgraded_in_four_transforms_and_stays() {
    for first_steps in [STEPS, 20] {
        let mut fixture = Fixture::with(with_offsets);
        let recipe = std::mem::replace(&mut fixture.recipe, Recipe::first(&fixture.circuit));
        assert_eq!(fixture.run(first_steps).is_ok(), first_steps == STEPS);
        let first_key = fixture.key();
        fixture.recipe = recipe;
        assert!(fixture.run(STEPS - first_steps + 2 * STEPS_FOR_A + 1).unwrap() == fixture.expected);
        assert!(first_key.exists() && fixture.key() != first_key);
    }
}

/// A multiplication for each coefficient of the sums but 1, in each of two lists.
fn folding_steps(circuit: &Compiled) -> usize {
    2 * Linear::of(circuit).terms().keys().filter(|&&code| code != 0).count()
}

#[test]
fn a_folded_key_without_offsets_takes_two_transforms_and_keeps_them_when_its_folding_is_stopped() {
    let fixture = Fixture::with(folded_without_offsets);
    let folding = folding_steps(&fixture.circuit);
    assert!(folding >= 6, "the toy has too few sums");
    assert_eq!(fixture.run(STEPS - STEPS_FOR_A + folding - 1), Err(Error::Cancelled));
    assert!(!fixture.key().exists());
    assert!(fixture.run(1 + folding).unwrap() == fixture.expected);
    flip_last_byte(&fixture.key());
    assert_eq!(fixture.run(0), Err(Error::Cancelled), "a damaged set of folded variables is not noticed");
}

#[test]
fn version_1_is_upgraded_to_a_folded_key() {
    let mut fixture = Fixture::with(folded_without_offsets);
    let recipe = std::mem::replace(&mut fixture.recipe, Recipe::first(&fixture.circuit));
    fixture.run(STEPS).unwrap();
    fixture.recipe = recipe;
    assert!(fixture.run(STEPS_FOR_A + 1 + folding_steps(&fixture.circuit)).unwrap() == fixture.expected);
}

#[test]
fn no_count_in_the_header_of_a_folded_key_can_be_changed() {
    let fixture = Fixture::with(any_recipe);
    let (path, circuit) = (fixture.folder.path().join("changed"), &fixture.circuit);
    let opens = |changes: [i64; 3]| {
        let mut bytes = fixture.expected.clone();
        for (count, change) in bytes[112..136].as_chunks_mut().0.iter_mut().zip(changes) {
            *count = i64::from_le_bytes(*count).wrapping_add(change).to_le_bytes();
        }
        std::fs::write(&path, bytes).unwrap();
        DerivedFile::open_foreign(&path, &fixture.parameters, circuit).and_then(|key| key.recipe(circuit)).is_ok()
    };
    assert!(opens([0; 3]));
    // The first two keep the file's length.
    for changes in [[0, 1, -1], [-1, 1, 0], [0, 0, 1], [0, i64::MAX, 0], [0, 0, i64::MIN]] {
        assert!(!opens(changes), "{changes:?}");
    }
}

#[test]
fn damaged_checkpoints_are_redone() {
    for name in [C_SUMS.0, G.0, B_ROWS.0] {
        let fixture = Fixture::new();
        assert_eq!(fixture.run(20), Err(Error::Cancelled));
        flip_last_byte(&fixture.key().with_extension("deriving").join(name));
        assert!(fixture.run(STEPS).unwrap() == fixture.expected, "{name}");
    }
}

#[test]
fn damaged_sums_of_matrix_a_are_redone_with_all_that_followed_them() {
    let fixture = Fixture::with(with_offsets);
    (0..STEPS + 2).for_each(|_| assert_eq!(fixture.run(1), Err(Error::Cancelled)));
    let checkpoints = fixture.cache().join(&names_in(&fixture.cache())[0]);
    assert!(checkpoints.join(B_ROWS.0).exists());
    flip_last_byte(&checkpoints.join(A_SUMS.0));
    assert!(fixture.run(STEPS + STEPS_FOR_A).unwrap() == fixture.expected);
}

/// Puts the last point of a list in the place of its first, in the open file. Gives the file as it was.
fn change_a_point(parameters: &ParamFile, query: Query) -> Vec<u8> {
    let (good, mut points) = (std::fs::read(parameters.path()).unwrap(), [[0; G1_BYTES]; 2]);
    parameters.read(query, 0, &mut points[0]).unwrap();
    parameters.read(query, parameters.count(query) - 1, &mut points[1]).unwrap();
    let at = good.windows(G1_BYTES).position(|bytes| bytes == points[0]).unwrap();
    std::fs::write(parameters.path(), [&good[..at], &points[1], &good[at + G1_BYTES..]].concat()).unwrap();
    good
}

#[test]
fn a_parameter_file_that_changes_during_the_run_leaves_no_key() {
    for query in [Query::H, Query::L] {
        let fixture = Fixture::new();
        let Fixture { backend, parameters, circuit, .. } = &fixture;
        let good = std::sync::OnceLock::new();
        let change = |stage: &str, _, _| {
            if stage == G.1 {
                good.get_or_init(|| change_a_point(parameters, query));
            }
        };
        let error =
            derive(Terms::USUAL, &*backend.inner, parameters, (circuit, &fixture.recipe), &fixture.cache(), &change)
                .unwrap_err();
        assert!(error.to_string().contains("changed while") && !fixture.key().exists(), "{error}");
        std::fs::write(parameters.path(), good.get().unwrap()).unwrap();
        assert!(fixture.run(STEPS).unwrap() == fixture.expected);
    }
}

#[test]
fn version_1_is_not_upgraded_into_a_key_that_was_rejected_nor_if_it_cannot_be_read() {
    let mut fixture = Fixture::with(with_offsets);
    let recipe = std::mem::replace(&mut fixture.recipe, Recipe::first(&fixture.circuit));
    let good = change_a_point(&fixture.parameters, Query::H);
    fixture.run(STEPS).unwrap();
    let first_key = fixture.key();
    std::fs::write(fixture.parameters.path(), good).unwrap();
    fixture.recipe = recipe;
    assert!(fixture.run(usize::MAX).unwrap() != fixture.expected);
    let rejected = fixture.key().with_extension("rejected");
    std::fs::rename(fixture.key(), &rejected).unwrap();
    assert!(fixture.run(usize::MAX).unwrap() == fixture.expected);

    [rejected, fixture.key(), first_key.clone()].iter().for_each(|path| std::fs::remove_file(path).unwrap());
    std::fs::create_dir(first_key).unwrap();
    assert!(fixture.run(usize::MAX).unwrap() == fixture.expected);
}

#[test]
fn a_key_stays_if_its_room_would_not_be_enough() {
    let fixture = Fixture::new();
    fixture.run(STEPS).unwrap();
    let binding = Binding::new(&fixture.parameters.vk_digest, &fixture.circuit);
    assert!(make_room(&binding, 1 << 60, &fixture.cache()).is_err() && fixture.key().exists());
}

#[test]
fn checkpoints_from_a_file_that_has_been_repaired_since_are_redone() {
    let fixture = Fixture::new();
    let good = change_a_point(&fixture.parameters, Query::H);
    assert_eq!(fixture.run(20), Err(Error::Cancelled));
    std::fs::write(fixture.parameters.path(), good).unwrap();
    assert!(fixture.run(STEPS).unwrap() == fixture.expected);
}

#[test]
fn two_runs_do_not_share_checkpoints() {
    let fixture = Fixture::new();
    let (pool, binding) =
        (cpu::Pool::start("test", 1).unwrap(), Binding::new(&fixture.parameters.vk_digest, &fixture.circuit));
    let _other = Checkpoints::open(&fixture.cache(), &binding, Duration::ZERO, &pool).unwrap();
    assert!(fixture.run(STEPS).unwrap_err().to_string().contains("another process"));
}

#[test]
fn a_run_that_keeps_filling_the_disk_says_so_and_goes_on_when_there_is_room() {
    let (fixture, mut failed_in) = (Fixture::new(), BTreeSet::new());
    let lists = (fixture.circuit.shape.domain() + fixture.circuit.shape.variables()) * G1_BYTES;
    // After none, each run has room for one checkpoint, or two at the end, but never for the key.
    for room in std::iter::once(0).chain([lists + 100; STEPS + 2]) {
        let _full = FullDisk::after(room, &fixture.cache());
        let Err(Error::Io { path, problem }) = fixture.run(STEPS) else { panic!("no error with {room} bytes") };
        assert!(problem.contains("make room") && !fixture.key().exists(), "{problem}");
        failed_in.insert(path);
    }
    let checkpoints = fixture.key().with_extension("deriving");
    assert!(failed_in.contains(&checkpoints.join("origin")) && failed_in.contains(&fixture.key()), "{failed_in:?}");
    assert!(fixture.run(1).unwrap() == fixture.expected);
    assert_eq!(names_in(&fixture.cache()).len(), 1);

    // As after a kill between placing the key and tidying up.
    std::fs::create_dir(&checkpoints).and_then(|()| std::fs::write(checkpoints.join(G.0), "large")).unwrap();
    assert!(fixture.run(0).is_ok() && !checkpoints.exists());
}

/// tests/formats/v1 is what operators' caches hold, so it never changes. A new version gets a folder beside it.
#[test]
fn the_released_circuit_checkpoints_and_derived_key_still_open() {
    let (released, cache) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1"), tempfile::tempdir().unwrap());
    let parameters = ParamFile::open(&released.join("toy.params")).unwrap();
    let circuit = Entry::of_key(&released, &parameters.vk_digest).read().unwrap();
    let today = Toy::new(Mix::Mixed, 12, 3).repeated(2).compiled().unwrap();
    assert!(circuit == today, "the compiler's output has changed, and with it the name of every derived key");

    let key = derived::path(&released, &parameters, &circuit);
    check(&DerivedFile::open(&key, &parameters, &circuit).unwrap()).unwrap();

    let [from, to] =
        [&key, &derived::path(cache.path(), &parameters, &circuit)].map(|key| key.with_extension("deriving"));
    std::fs::create_dir(&to).unwrap();
    names_in(&from).iter().for_each(|name| _ = std::fs::copy(from.join(name), to.join(name)).unwrap());
    // The run was stopped after 17 of its 25 steps, so a checkpoint that is not taken up costs too many.
    let backend = Mortal { inner: cpu::open(1).unwrap(), steps_left: AtomicUsize::new(8) };
    let resumed =
        derive(Terms::USUAL, &backend, &parameters, (&circuit, &Recipe::first(&circuit)), cache.path(), &silent)
            .unwrap();
    assert!(std::fs::read(resumed).unwrap() == std::fs::read(key).unwrap());
}

#[test]
fn the_released_key_upgrades_to_the_stored_one_of_version_2() {
    let (formats, cache) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats"), tempfile::tempdir().unwrap());
    let parameters = ParamFile::open(&formats.join("v1/toy.params")).unwrap();
    let circuit = Entry::of_key(&formats.join("v1"), &parameters.vk_digest).read().unwrap();
    let [first, second] = ["v1", "v2"].map(|version| derived::path(&formats.join(version), &parameters, &circuit));
    let recipe = DerivedFile::open(&second, &parameters, &circuit).unwrap().recipe(&circuit).unwrap();
    assert!(recipe.folds() && recipe.offsets != Offsets::boolean(&circuit));

    std::fs::copy(&first, cache.path().join(first.file_name().unwrap())).unwrap();
    let upgraded =
        derive(Terms::USUAL, &*cpu::open(1).unwrap(), &parameters, (&circuit, &recipe), cache.path(), &silent).unwrap();
    assert!(std::fs::read(upgraded).unwrap() == std::fs::read(second).unwrap());
}

/// Large enough for several tasks in an instance, and several shards.
#[test]
fn folding_points_equals_folding_their_logarithms() {
    let (backend, circuit) = (cpu::open(2).unwrap(), Toy::new(Mix::Mixed, 33_000, 4).repeated(2).compiled().unwrap());
    let points = |scalars: &[Scalar]| {
        let mut bytes = vec![0; scalars.len() * G1_BYTES];
        backend.g1_multiples(scalars, Encoding::Native, &mut bytes).unwrap();
        bytes
    };
    let rows: Vec<_> = powers(Scalar::from(5), 200).take(circuit.shape.domain()).collect();
    let mut expected = vec![Scalar::ZERO; circuit.shape.variables()];
    let (row_points, mut sums) = (points(&rows[..circuit.shape.rows]), points(&expected));
    for (matrix, sign) in [(B, Scalar::ONE), (C, -Scalar::ONE)] {
        for instance in &circuit.instances {
            let block = &circuit.blocks[instance.block as usize];
            for (row, value) in rows[instance.first_row as usize..][..block.rows()].iter().enumerate() {
                for (column, code) in block.matrices[matrix].row(row) {
                    expected[instance.variable(block, column) as usize] +=
                        sign * value * circuit.coefficients[code as usize];
                }
            }
        }
        fold::add_transposed(&circuit, matrix, &row_points, matrix == C, &mut sums, |_| ());
    }
    assert!(sums == points(&expected));
}
