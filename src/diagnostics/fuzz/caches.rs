//! Any bytes as a compiled circuit, a derived key or a checkpoint. The first byte says which, and how:
//!
//! - As the whole file. Its checksum must then keep any damage from changing a result.
//! - As content that is given a right checksum, so that the decoder and its users meet it. They must not panic.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use blstrs::Scalar;
use xxhash_rust::xxh3::xxh3_64;

use super::{Fixture, driver, make_parameters, sums};
use crate::diagnostics::toy::{Mix, Toy};
use crate::error::Result;
use crate::groth16::cache::load_or_compile;
use crate::groth16::check::list_lengths;
use crate::groth16::derived::{self, Binding, DerivedWriter, List};
use crate::groth16::job::CircuitSource;
use crate::groth16::params::G1_BYTES;
use crate::groth16::recipe::Recipe;
use crate::keys::derive::{Terms, derive};
use crate::r1cs::compiled::Compiled;
use crate::r1cs::encoding::{decode, encode};
use crate::r1cs::satisfy::first_unsatisfied_row;
use crate::r1cs::witness::{OwnedWitness, Sink, Span};
use crate::sys::progress::{Report, silent};

/// Each checkpoint's name, and whether it has a point for each row rather than for each variable.
const CHECKPOINTS: [(&str, bool); 6] =
    [("c-rows", true), ("c-sums", false), ("g", true), ("b-rows", true), ("sums", false), ("scaled", false)];

struct Caches {
    fixture: Fixture,
    binding: Binding,
    /// The intact derived key.
    derived: Vec<u8>,
}

struct Named(Arc<Compiled>);

impl CircuitSource for Named {
    fn name(&self) -> String {
        "toy".to_owned()
    }

    fn parameters(&self) -> PathBuf {
        PathBuf::new()
    }

    fn cache_name(&self) -> Option<String> {
        Some(self.name())
    }

    fn compile(&self, _: Report) -> Result<Compiled> {
        Ok(Compiled::clone(&self.0))
    }
}

fn encoded(circuit: &Compiled) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(circuit, &mut |part| bytes.extend(part));
    bytes
}

/// `bytes`, cut to `count` points or filled up with identities.
fn points(bytes: &[u8], count: usize) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(count * G1_BYTES).collect()
}

impl Caches {
    /// Returns the entry as the cache leaves it.
    fn load_circuit(&self) -> Vec<u8> {
        let Fixture { folder, circuit, .. } = &self.fixture;
        assert!(load_or_compile(folder.path(), &Named(circuit.clone()), &silent).unwrap() == **circuit);
        fs::read(self.fixture.path("toy.circuit")).unwrap()
    }

    fn circuit_file(&self, bytes: &[u8]) -> bool {
        fs::write(self.fixture.path("toy.circuit"), bytes).unwrap();
        self.load_circuit() == bytes
    }

    fn circuit_content(&self, bytes: &[u8]) -> bool {
        let Ok(circuit) = decode(&mut &*bytes, bytes.len() as u64).map(Arc::new) else { return false };
        assert!(encoded(&circuit) == bytes, "two encodings give one circuit");
        let shape = circuit.shape;
        // A few bytes can describe a circuit that takes minutes.
        let size = shape.rows.max(shape.variables());
        if size > 1 << 12 {
            return true;
        }
        let span = Span { inputs: shape.inputs - 1, aux: shape.aux, values: shape.aux };
        let witness = OwnedWitness::build(&[span], |_, writer| {
            (0..span.inputs as u64).for_each(|input| writer.input(Scalar::from(input)));
            (0..span.aux as u64).for_each(|n| if n % 3 == 0 { writer.value(n.into()) } else { writer.bit(n % 3 == 1) });
            Ok(())
        });
        let witness = witness.unwrap();
        assert!(first_unsatisfied_row(&circuit, witness.view()).is_none_or(|row| row < shape.rows));
        assert!(list_lengths(&circuit)[1..].iter().all(|&length| length <= shape.variables()));
        assert_eq!(circuit.boolean_rows().len(), shape.domain().div_ceil(64));

        let (backend, folder) = (&*self.fixture.backend, tempfile::tempdir().unwrap());
        if size <= 16
            && let Ok(parameters) = make_parameters(backend, &circuit, folder.path())
        {
            for derived in [None, Some(&*derived::path(folder.path(), &parameters, &circuit))] {
                sums(backend, &circuit, &parameters, derived, witness.view()).unwrap();
            }
        }
        true
    }

    fn derived_file(&self, bytes: &[u8]) -> bool {
        let path = self.fixture.path("damaged.derived");
        fs::write(&path, bytes).unwrap();
        let (is_used, verifies) = self.fixture.prove(&self.fixture.parameters, Some(&path)).unwrap();
        assert!(verifies, "a damaged derived key spoils a proof");
        is_used
    }

    fn derived_content(&self, bytes: &[u8]) -> bool {
        let shape = self.fixture.circuit.shape;
        let bytes = points(bytes, shape.domain() + shape.variables());
        let (g, l) = bytes.split_at(shape.domain() * G1_BYTES);
        let writer =
            DerivedWriter::create(self.fixture.folder.path(), self.binding, &Recipe::first(&self.fixture.circuit))
                .unwrap();
        writer.write(List::G, 0, g).and_then(|()| writer.write(List::L, 0, l)).unwrap();
        let path = writer.commit(false).unwrap();
        let (is_used, verifies) = self.fixture.prove(&self.fixture.parameters, Some(&path)).unwrap();
        assert!(is_used || verifies, "a refused derived key spoils a proof");
        is_used && verifies
    }

    /// A checkpoint as docs/formats.md lays it out.
    fn checkpoint(&self, which: u8, steps: u64, bytes: &[u8]) -> Vec<u8> {
        let ((name, by_row), shape) = (CHECKPOINTS[usize::from(which) % 6], self.fixture.circuit.shape);
        let points = points(bytes, if by_row { shape.domain() } else { shape.variables() });
        let checksum = xxh3_64(bytemuck::bytes_of(&[xxh3_64(&points), xxh3_64(name.as_bytes()), steps]));
        [b"ringresume  v001", &self.binding.header()[..], bytemuck::bytes_of(&[steps, checksum]), &points].concat()
    }

    /// The key that is derived when the file is found.
    fn resume(&self, which: u8, file: &[u8]) -> Result<Vec<u8>> {
        let (Fixture { backend, parameters, circuit, .. }, cache) = (&self.fixture, tempfile::tempdir().unwrap());
        let folder = self.binding.path(cache.path()).with_extension("deriving");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(CHECKPOINTS[usize::from(which) % 6].0), file).unwrap();
        derive(Terms::USUAL, &**backend, parameters, (circuit, &Recipe::first(circuit)), cache.path(), &silent)
            .map(|path| fs::read(path).unwrap())
    }

    /// The one intact checkpoint that is offered as a whole file: G, after its four steps.
    fn finished_g(&self) -> Vec<u8> {
        self.checkpoint(2, 4, self.derived_points())
    }

    fn derived_points(&self) -> &[u8] {
        let shape = self.fixture.circuit.shape;
        &self.derived[self.derived.len() - (shape.domain() + shape.variables()) * G1_BYTES..]
    }

    fn run(&self, bytes: &[u8]) -> bool {
        match bytes {
            [0, file @ ..] => self.circuit_file(file),
            [1, content @ ..] => self.circuit_content(content),
            [2, file @ ..] => self.derived_file(file),
            [3, content @ ..] => self.derived_content(content),
            [4, which, file @ ..] => {
                assert!(self.resume(*which, file).unwrap() == self.derived, "a damaged checkpoint spoils a key");
                file == self.finished_g()
            }
            // Points that belong elsewhere give another key, which shows that they were taken up.
            [5, which, steps, content @ ..] => {
                let file = self.checkpoint(*which, i64::from(*steps as i8) as u64, content);
                self.resume(*which, &file).is_ok_and(|key| key != self.derived)
            }
            _ => false,
        }
    }
}

#[test]
fn fuzz_caches() {
    let fixture = Fixture::new();
    let binding = Binding::new(&fixture.parameters.vk_digest, &fixture.circuit);
    let derived = fs::read(binding.path(fixture.folder.path())).unwrap();
    let caches = Caches { fixture, binding, derived };
    let mut seeds = vec![
        [&[0], &caches.load_circuit()[..]].concat(),
        [&[2], &caches.derived[..]].concat(),
        [&[3], caches.derived_points()].concat(),
        [&[4, 2], &caches.finished_g()[..]].concat(),
    ];
    let toys = [caches.fixture.toy, Toy::new(Mix::Bits, 1, 2), Toy::new(Mix::Bits, 40, 3).repeated(3)];
    seeds.extend(toys.map(|toy| [&[1], &encoded(&toy.compiled().unwrap())[..]].concat()));
    seeds.extend((0..6).map(|which| [&[5, which, 1], caches.derived_points()].concat()));
    driver::run(200, &seeds, move |bytes| caches.run(bytes));
}
