use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bellperson::ConstraintSystem;
use bellperson::groth16::generate_parameters;
use blstrs::{Bls12, G1Projective, G2Projective};
use group::Group;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::diagnostics::testing::names_in;
use crate::diagnostics::toy::{Mix, Toy};
use crate::groth16::check::fit;
use crate::groth16::derived::{self, CHUNK_POINTS, DerivedFile};
use crate::groth16::params::ParamFile;
use crate::r1cs::compile::compile;
use crate::sys::files::tests::FullDisk;
use crate::sys::progress::silent;

fn paths(folder: &Path) -> [PathBuf; 2] {
    ["toy.params", "toy.vk"].map(|name| folder.join(name))
}

fn set_up(circuit: &Compiled, folder: &Path) -> Result<ParamFile> {
    let [params, _] = paths(folder);
    generate(&Trapdoor::secret(), &*cpu::open(2)?, circuit, &params, Some((folder, &Recipe::first(circuit))), &silent)?;
    ParamFile::open(&params)
}

#[test]
fn the_files_are_those_of_bellpersons_generator() {
    let (backend, trapdoor) = (cpu::open(2).unwrap(), Trapdoor::random(ChaCha8Rng::seed_from_u64(1)));
    let Trapdoor { alpha, beta, gamma, delta, tau } = trapdoor;
    let (g1, g2) = (G1Projective::generator(), G2Projective::generator());
    for toy in [Toy::new(Mix::Bits, 0, 1), Toy::new(Mix::Fields, 60, 2), Toy::new(Mix::Mixed, 170, 3).repeated(3)] {
        let folder = tempfile::tempdir().unwrap();
        let [params, vk] = paths(folder.path());
        generate(&trapdoor, &*backend, &toy.compiled().unwrap(), &params, None, &silent).unwrap();
        let stock = generate_parameters::<Bls12, _>(toy, g1, g2, alpha, beta, gamma, delta, tau).unwrap();
        let (mut stock_params, mut stock_vk) = (Vec::new(), Vec::new());
        stock.write(&mut stock_params).and_then(|()| stock.vk.write(&mut stock_vk)).unwrap();
        assert!(std::fs::read(params).unwrap() == stock_params, "{toy:?}");
        assert!(std::fs::read(vk).unwrap() == stock_vk, "{toy:?}");
    }
}

#[test]
fn nothing_is_overwritten() {
    for taken in 0..2 {
        let folder = tempfile::tempdir().unwrap();
        let path = &paths(folder.path())[taken];
        std::fs::write(path, "precious").unwrap();
        assert_eq!(set_up(&Toy::new(Mix::Bits, 5, 4).compiled().unwrap(), folder.path()).err(), Some(exists(path)));
        assert_eq!(std::fs::read(path).unwrap(), b"precious");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn an_unconstrained_variable_is_refused_and_leaves_no_file() {
    let circuit = compile(Box::new(|cs| cs.alloc(|| "loose", || Ok(Scalar::ONE)).map(drop)), &silent).unwrap();
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(set_up(&circuit, folder.path()), Err(Error::Input(_))));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn keys_belong_to_one_setup_and_one_circuit() {
    let [circuit, other] = [5, 6].map(|seed| Toy::new(Mix::Fields, 20, seed).compiled().unwrap());
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [first, second] = folders.each_ref().map(|folder| set_up(&circuit, folder.path()).unwrap());
    let path = derived::path(folders[0].path(), &first, &circuit);
    assert!(DerivedFile::open(&path, &first, &circuit).is_ok());
    assert!(DerivedFile::open(&path, &second, &circuit).is_err());
    assert!(DerivedFile::open(&path, &first, &other).is_err());
    assert_eq!(fit(&first, &circuit), Ok(()));
    assert!(matches!(fit(&first, &Toy::new(Mix::Fields, 21, 5).compiled().unwrap()), Err(Error::Parameters { .. })));
}

#[test]
fn any_range_of_a_derived_key_is_read_and_checked() {
    let folder = tempfile::tempdir().unwrap();
    let parameters = set_up(&Toy::new(Mix::Bits, 1, 7).compiled().unwrap(), folder.path()).unwrap();
    let circuit = Toy::new(Mix::Bits, CHUNK_POINTS + 100, 7).compiled().unwrap();
    let writer =
        DerivedWriter::create(folder.path(), Binding::new(&parameters.vk_digest, &circuit), &Recipe::first(&circuit))
            .unwrap();
    let content: Vec<_> = (0..circuit.shape.domain() * G1_BYTES).map(|at| (at % 251) as u8).collect();
    writer.write(List::L, 0, &content[..circuit.shape.variables() * G1_BYTES]).unwrap();
    writer.write(List::G, CHUNK_POINTS, &content[CHUNK_POINTS * G1_BYTES..]).unwrap();
    writer.write(List::G, 0, &content[..CHUNK_POINTS * G1_BYTES]).unwrap();
    let path = writer.commit(false).unwrap();

    let file = DerivedFile::open(&path, &parameters, &circuit).unwrap();
    let intact = |list, first: usize, count: usize| {
        let mut out = vec![0; count * G1_BYTES];
        file.read(list, first, &mut out).is_ok_and(|()| out == content[first * G1_BYTES..][..out.len()])
    };
    for list in [List::G, List::L] {
        assert!(
            intact(list, 0, file.count(list)) && intact(list, 7, CHUNK_POINTS) && intact(list, CHUNK_POINTS + 1, 2)
        );
    }
    let damaged = std::fs::File::options().write(true).open(&path).unwrap();
    damaged.write_all_at(&[255], damaged.metadata().unwrap().len() - 1).unwrap();
    assert!(intact(List::L, 0, CHUNK_POINTS) && file.read(List::L, CHUNK_POINTS, &mut [0; G1_BYTES]).is_err());
}

#[test]
fn a_full_disk_leaves_no_file_and_a_full_or_unwritable_cache_costs_only_the_derived_key() {
    let (backend, circuit) = (cpu::open(2).unwrap(), Toy::new(Mix::Mixed, 20, 8).compiled().unwrap());
    let root = tempfile::tempdir().unwrap();
    let [folder, cache, no_folder] = ["parameters", "cache", "file"].map(|name| root.path().join(name));
    let [params, _] = paths(&folder);
    let run = |cache: &Path| {
        generate(&Trapdoor::secret(), &*backend, &circuit, &params, Some((cache, &Recipe::first(&circuit))), &silent)
    };
    let take = |folder: &Path| {
        let bytes = names_in(folder).iter().map(|name| std::fs::read(folder.join(name)).unwrap().len()).sum::<usize>();
        std::fs::remove_dir_all(folder).map(|()| bytes).unwrap()
    };
    run(&cache).unwrap();
    let (bytes, _) = (take(&folder), take(&cache));

    for room in (0..bytes).step_by(bytes / 6).chain([bytes - 1]) {
        let _full = FullDisk::after(room, &folder);
        let error = run(&cache).unwrap_err().to_string();
        assert!(error.starts_with(folder.to_str().unwrap()) && error.contains("make room"), "{error}");
        assert_eq!([names_in(&folder), names_in(&cache)].concat(), [""; 0]);
    }
    let points = (circuit.shape.domain() + circuit.shape.variables()) * G1_BYTES;
    for room in [0, points - 1, points] {
        let _full = FullDisk::after(room, &cache);
        run(&cache).unwrap();
        assert_eq!((take(&folder), names_in(&cache)), (bytes, vec![]));
    }
    std::fs::write(&no_folder, "").unwrap();
    run(&no_folder).unwrap();
    assert_eq!(take(&folder), bytes);
}
