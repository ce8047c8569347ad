use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::diagnostics::testing::names_in;
use crate::diagnostics::toy::{Mix, Toy};
use crate::r1cs::compiled::{A, B, C};
use crate::sys::files::tests::FullDisk;
use crate::sys::progress::silent;

struct Source {
    toy: Toy,
    name: &'static str,
    compilations: AtomicUsize,
}

impl Source {
    fn named(name: &'static str, toy: Toy) -> Self {
        Self { toy, name, compilations: AtomicUsize::new(0) }
    }

    /// Loads the circuit, which must be right, and answers how often it has been compiled.
    fn load(&self, cache: &Path) -> usize {
        assert!(load_or_compile(cache, self, &silent).unwrap() == self.toy.compiled().unwrap());
        self.compilations.load(Relaxed)
    }
}

impl CircuitSource for Source {
    fn name(&self) -> String {
        "toy".to_owned()
    }

    fn parameters(&self) -> PathBuf {
        PathBuf::new()
    }

    fn cache_name(&self) -> Option<String> {
        Some(self.name.to_owned())
    }

    fn compile(&self, _: Report) -> Result<Compiled> {
        self.compilations.fetch_add(1, Relaxed);
        self.toy.compiled()
    }
}

fn toy() -> Toy {
    Toy::new(Mix::Mixed, 33, 1).repeated(2)
}

#[test]
fn an_entry_is_compiled_once() {
    let cache = tempfile::tempdir().unwrap();
    for source in [Source::named("narrow", toy()), Source::named("wide", Toy::new(Mix::Fields, 33_000, 2))] {
        assert_eq!([source.load(cache.path()), source.load(cache.path())], [1, 1]);
    }
}

#[test]
fn damaged_cut_and_misplaced_entries_are_rebuilt() {
    let cache = tempfile::tempdir().unwrap();
    let (source, path) = (Source::named("toy", toy()), cache.path().join("toy.circuit"));
    source.load(cache.path());
    Source::named("other", Toy::new(Mix::Bits, 9, 3)).load(cache.path());
    let good = std::fs::read(&path).unwrap();
    let flipped = (0..good.len()).step_by(good.len() / 200).chain([15, 40]).map(|at| {
        let mut bytes = good.clone();
        bytes[at] ^= 0x41;
        bytes
    });
    let others = [vec![], good[..good.len() - 1].to_vec(), [&good[..], &[0]].concat()];
    let misplaced = std::fs::read(cache.path().join("other.circuit")).unwrap();
    for (bad, compilations) in flipped.chain(others).chain([misplaced]).zip(2..) {
        std::fs::write(&path, bad).unwrap();
        assert_eq!(source.load(cache.path()), compilations);
        assert!(std::fs::read(&path).unwrap() == good);
    }
}

#[test]
fn whatever_decodes_has_every_index_in_range() {
    let mut good = Vec::new();
    encode(&toy().compiled().unwrap(), &mut |bytes| good.extend(bytes));
    let mut refused = 0;
    for (at, change) in (0..good.len()).flat_map(|at| [(at, 1), (at, 0x80)]) {
        let mut bytes = good.clone();
        bytes[at] ^= change;
        let Ok(circuit) = decode(&mut &bytes[..], bytes.len() as u64) else {
            refused += 1;
            continue;
        };
        for instance in &circuit.instances {
            let block = &circuit.blocks[instance.block as usize];
            assert!(instance.first_row as usize + block.rows() <= circuit.shape.rows);
            for (column, code) in
                [A, B, C].iter().flat_map(|&m| (0..block.rows()).flat_map(move |r| block.matrices[m].row(r)))
            {
                assert!((instance.variable(block, column) as usize) < circuit.shape.variables());
                assert!((code as usize) < circuit.coefficients.len());
            }
        }
    }
    assert!(refused > 0 && refused < 2 * good.len());
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_time() {
    let (file, source) = (tempfile::NamedTempFile::new().unwrap(), Source::named("toy", toy()));
    assert_eq!([source.load(file.path()), source.load(file.path())], [1, 2]);
}

#[test]
fn writers_and_readers_may_race() {
    let (cache, source) = (tempfile::tempdir().unwrap(), Source::named("toy", Toy::new(Mix::Mixed, 2000, 4)));
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| source.load(cache.path())))));
    let compilations = source.compilations.load(Relaxed);
    assert_eq!(source.load(cache.path()), compilations);
    assert_eq!(std::fs::read_dir(cache.path()).unwrap().count(), 1);
}

#[test]
fn what_a_lax_umask_left_open_is_closed_but_a_shared_folder_is_not() {
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    let open = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(mode(path) | 0o022)).unwrap();
    for (is_shared, folder_mode) in [(false, 0o755), (true, 0o777)] {
        let (top, source) = (tempfile::tempdir().unwrap(), Source::named("toy", toy()));
        let cache = top.path().join("cache");
        fs::DirBuilder::new().recursive(true).create(cache.join("key.deriving")).unwrap();
        source.load(&cache);
        if is_shared {
            fs::write(cache.join("notes"), "").unwrap();
        }
        let paths = [cache.clone(), cache.join("toy.circuit"), cache.join("key.deriving")];
        paths.iter().for_each(|path| open(path));
        assert_eq!(source.load(&cache), 1);
        assert_eq!(paths.map(|path| mode(&path) & 0o022), [folder_mode & 0o022, 0, 0]);
    }
}

#[test]
fn a_disk_that_fills_at_any_byte_costs_only_time() {
    let (cache, source) = (tempfile::tempdir().unwrap(), Source::named("toy", Toy::new(Mix::Mixed, 1000, 5)));
    source.load(cache.path());
    let path = cache.path().join("toy.circuit");
    let length = std::fs::read(&path).unwrap().len();
    std::fs::remove_file(&path).unwrap();
    for room in [0, 20, length / 2, length - 1] {
        let _full = FullDisk::after(room, cache.path());
        source.load(cache.path());
        assert_eq!(names_in(cache.path()), [""; 0], "{room}");
    }
    assert_eq!([source.load(cache.path()), source.load(cache.path())], [6, 6]);
}

#[test]
fn a_reader_sweeps_what_a_killed_writer_left() {
    let (cache, source) = (tempfile::tempdir().unwrap(), Source::named("toy", toy()));
    source.load(cache.path());
    std::fs::write(cache.path().join(".ringprover-killed.partial"), "half a derived key").unwrap();
    assert_eq!((source.load(cache.path()), names_in(cache.path())), (1, vec!["toy.circuit".into()]));
}
