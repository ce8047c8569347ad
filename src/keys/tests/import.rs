//! Keys from others: sound ones, and ones that are forged to pass the checksums.

use blstrs::{Fp, G1Projective};
use ff::Field;
use group::Group;

use crate::backend::cpu::point::Point;
use crate::diagnostics::toy::{Mix, Toy, any_recipe, make_toy_parameters};
use crate::groth16::derived::{DerivedFile, DerivedWriter, List};
use crate::groth16::params::{G1_BYTES, ParamFile};
use crate::groth16::recipe::Recipe;
use crate::keys::derive::{Terms, derive};
use crate::keys::import::import;
use crate::sys::progress::silent;

type Forge<'a> = &'a dyn Fn(&mut [u8]);

fn plus(bytes: &mut [u8], other: G1Projective) {
    Point::normalize(&[Point::from_native(bytes).projective() + other])[0].to_native(bytes);
}

#[test]
fn a_sound_key_is_imported_and_no_forged_one() {
    let (folder, toy) = (tempfile::tempdir().unwrap(), Toy::new(Mix::Sums, 60, 1).repeated(2));
    let [file, _] = make_toy_parameters(toy, &folder.path().join("toy")).unwrap();
    let (parameters, circuit) = (ParamFile::open(&file).unwrap(), toy.compiled().unwrap());
    let (backend, own) = (crate::backend::cpu::open(2).unwrap(), any_recipe(&circuit));
    let place = |name: &str| folder.path().join(name);
    let take =
        |key: &std::path::Path, to: &str| import(&*backend, &parameters, (&circuit, &own), (key, &place(to)), &silent);

    for recipe in [&Recipe::first(&circuit), &own] {
        let sound =
            derive(Terms::USUAL, &*backend, &parameters, (&circuit, recipe), &place("theirs"), &silent).unwrap();
        let taken = take(&sound, "ours").unwrap();
        assert_eq!(
            (taken.file_name(), std::fs::read(&taken).unwrap()),
            (sound.file_name(), std::fs::read(&sound).unwrap())
        );

        let key = DerivedFile::open(&sound, &parameters, &circuit).unwrap();
        let of_order_three = || Point { x: Fp::ZERO, y: Fp::ONE.double() };
        let forgeries: [(Forge, &str); 5] = [
            (&|bytes| plus(&mut bytes[..G1_BYTES], G1Projective::generator()), "not those that"),
            (&|bytes| bytes[..2 * G1_BYTES].rotate_left(G1_BYTES), "not those that"),
            (&|bytes| plus(&mut bytes[..G1_BYTES], of_order_three().projective()), "outside the curve's prime-order"),
            (&|bytes| of_order_three().to_native(&mut bytes[..G1_BYTES]), "not a point"),
            (&|bytes| bytes[0] ^= 1, "not a point"),
        ];
        let lists = || List::ALL.into_iter().filter(|&list| key.count(list) > 0);
        assert_eq!(lists().count(), if recipe.folds() { 3 } else { 2 });
        for (forged_list, (forge, words)) in lists().flat_map(|list| forgeries.map(|it| (list, it))) {
            let writer = DerivedWriter::create(&place("forger"), key.binding(), recipe).unwrap();
            for list in lists() {
                let mut bytes = vec![0; key.count(list) * G1_BYTES];
                key.read(list, 0, &mut bytes).unwrap();
                (list == forged_list).then(|| forge(&mut bytes));
                writer.write(list, 0, &bytes).unwrap();
            }
            let error = take(&writer.commit(false).unwrap(), "victim").unwrap_err().to_string();
            assert!(error.contains(words), "{forged_list:?}: {error}");
            assert_eq!(std::fs::read_dir(place("victim")).unwrap().count(), 0);
        }
    }
}
