//! The native generators against Filecoin's circuits, and the samples against Filecoin's vanilla verifiers.

use std::path::Path;

use SectorSize::*;
use filecoin_proofs::{FallbackPoStSectorProof, SectorShape2KiB};
use filecoin_proofs_api::{PartitionProofBytes, RegisteredPoStProof, UnpaddedBytesAmount, seal, update};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_post::fallback::{self, FallbackPoStCompound};

use super::*;
use crate::filecoin::gadgets::tests::first_difference;
use crate::filecoin::input::Proofs;
use crate::filecoin::kind::Kind;
use crate::filecoin::sample::non_interactive_stand_in;
use crate::filecoin::snap::Snap;
use crate::filecoin::{circuit, layout, post, source};
use crate::r1cs::compiled::Shape;
use crate::r1cs::satisfy::first_unsatisfied_row;
use crate::r1cs::synth::write_witness;
use crate::r1cs::witness::Layout;

fn shape(layout: Layout) -> Shape {
    Shape { rows: 0, inputs: layout.inputs, aux: layout.aux }
}

/// Holds a partition's native witness equal to the stock one, and its inputs to the verifier's.
fn assert_equals_stock(input: &Input, partition: usize) {
    check(input).unwrap();
    let ours = native(input, partition).unwrap();
    let whole = source::whole(&input.vanilla().spans(), shape(ours.view().layout()));
    let stock = OwnedWitness::build(&[whole], |_, writer| write_witness(input.stock_circuit(partition)?, writer));
    assert_eq!(first_difference(&ours, &stock.unwrap()), None, "{input:?}");
    let expected = input.vanilla().public_inputs(partition).unwrap();
    assert!(ours.view().values().take(whole.inputs).eq(expected.into_iter().take(whole.inputs)), "{input:?}");
}

fn request(request: SubmitRequest) -> Input {
    Input::from_request(request).unwrap()
}

#[test]
fn porep_equals_stock_at_small_sizes() {
    for size in [KiB2, MiB8] {
        assert_equals_stock(&commit(size).into(), 0);
    }
}

fn one_porep_challenge(size: SectorSize) {
    let mut porep = commit(size);
    check(&PoRep::new(porep.encode(), porep.owner).unwrap().into()).unwrap();
    porep.partitions.truncate(1);
    porep.partitions[0].truncate(1);
    assert_equals_stock(&porep.into(), 0);
}

#[test]
fn a_32_gib_porep_challenge_equals_stock() {
    one_porep_challenge(GiB32);
}

#[test]
fn a_64_gib_porep_challenge_equals_stock() {
    one_porep_challenge(GiB64);
}

#[test]
fn a_non_interactive_stand_in_is_whole_and_true_to_its_last_partition() {
    let input = non_interactive_stand_in(MiB512, 1, &|_, _, _| ());
    assert_eq!((input.partitions(), input.aggregated, input.vanilla().check(12)), (13, true, Ok(())));
    let [first, last] = [0, 12].map(|partition| input.vanilla().public_inputs(partition).unwrap());
    assert!(first != last && native(&input, 12).unwrap().view().values().take(last.len()).eq(last));
}

#[test]
fn snap_equals_stock_at_small_sizes() {
    assert_equals_stock(&request(snap(KiB2)), 0);
    assert_equals_stock(&request(snap(MiB8)), 2);
}

/// Filecoin's vanilla verifier judges the whole sample, and the stock circuit the head and two challenges.
fn two_snap_challenges(size: SectorSize) {
    let sample = snap(size);
    let [old, new, data] =
        [&sample.comm_r_old, &sample.comm_r_new, &sample.comm_d_new].map(|c| c[..].try_into().unwrap());
    let proofs: Vec<_> = sample.vanilla_proofs.iter().cloned().map(PartitionProofBytes).collect();
    assert!(update::verify_partition_proofs(size.update_type(), &proofs, old, new, data).unwrap());
    let mut snap = Snap::new(size, &sample.vanilla_proofs, [old, new, data]).unwrap();
    snap.scheme.params.challenge_count = 2;
    snap.partitions.truncate(1);
    snap.partitions[0].challenges.truncate(2);
    assert_equals_stock(&snap.into(), 0);
}

#[test]
fn challenges_of_a_32_gib_snap_equal_stock() {
    two_snap_challenges(GiB32);
}

#[test]
fn challenges_of_a_64_gib_snap_equal_stock() {
    two_snap_challenges(GiB64);
}

#[test]
fn winning_post_equals_stock() {
    for &size in SectorSize::ALL {
        assert_equals_stock(&request(winning(size)), 0);
    }
}

#[test]
fn window_post_equals_stock() {
    for size in [KiB2, MiB8, MiB512] {
        let input = request(window(size, 3));
        assert_eq!(input.partitions(), 2);
        (0..2).for_each(|partition| assert_equals_stock(&input, partition));
    }
    // A partition cut down to two spans, which end in padding.
    for size in [GiB32, GiB64] {
        let Proofs::PoSt(post) = &*request(window(size, 5)).proofs else { panic!("another kind") };
        let mut post = post.clone();
        post.scheme.params.sector_count = 17;
        assert_equals_stock(&post.into(), 0);
    }
}

#[test]
fn a_later_partition_of_the_old_window_type_has_filecoins_inputs() {
    let proof_type = RegisteredPoStProof::StackedDrgWindow2KiBV1;
    let whole = sample::post(proof_type, 5, &mut source(KiB2), &silent);
    let sectors = whole.vanilla_proofs.iter().map(|proof| {
        let proof: FallbackPoStSectorProof<SectorShape2KiB> = bincode::deserialize(proof).unwrap();
        fallback::PublicSector { id: proof.sector_id, comm_r: proof.comm_r }
    });
    let randomness = <[u8; 32]>::try_from(&whole.randomness[..]).unwrap().into();
    let public = fallback::PublicInputs { randomness, prover_id: randomness, sectors: sectors.collect(), k: None };
    let params = post::Scheme::new(proof_type).params;
    for (partition, proofs) in whole.vanilla_proofs.chunks(2).enumerate() {
        let expected =
            FallbackPoStCompound::<SectorShape2KiB>::generate_public_inputs(&public, &params, Some(partition));
        let alone =
            SubmitRequest { vanilla_proofs: proofs.to_vec(), partition_index: partition as u32, ..whole.clone() };
        assert_equals_stock(&request(alone.clone()), 0);
        assert_eq!(request(alone).vanilla().public_inputs(0).unwrap(), expected.unwrap());
    }
}

/// The counts are those of the published verifying keys and parameter files.
#[test]
fn full_size_witnesses_have_the_published_sizes() {
    let porep = porep::Scheme::new(GiB32.seal_type());
    let spans = Layout::of(&porep::spans(&porep, porep.challenges()));
    assert_eq!((spans.inputs, spans.aux), (328, 130_169_893));
    assert_eq!(layout(Kind::PoRep, GiB32, shape(spans)), spans);
    assert_eq!(Layout::of(&post::Scheme::new(GiB32.post_type(Kind::Window)).spans()).inputs, 25_840);
    assert_eq!(Layout::of(&post::Scheme::new(GiB64.post_type(Kind::Window)).spans()).inputs, 25_301);
}

#[test]
fn every_circuit_has_a_published_key_and_a_name_of_its_own() {
    let mut names = std::collections::BTreeSet::new();
    for (&kind, &size) in Kind::ALL.iter().flat_map(|kind| SectorSize::ALL.iter().map(move |size| (kind, size))) {
        let source = circuit(kind, size, Path::new("/folder"));
        let file = source.parameters().strip_prefix("/folder").unwrap().to_str().unwrap().to_owned();
        assert_eq!(storage_proofs_core::parameter_cache::PARAMETERS[&file].sector_size, size.bytes());
        assert!(names.insert(source.cache_name().unwrap()) && names.insert(file));
    }
}

#[test]
fn our_sealing_gives_filecoins_c1_output_byte_for_byte() {
    let sealed = Sealed::new(porep::Scheme::new(KiB2.seal_type()), &mut source(KiB2), &silent);
    let (ours, dir) = (sealed.commit(), tempfile::tempdir().unwrap());
    let (staged, replica) = (dir.path().join("staged"), dir.path().join("replica"));
    std::fs::write(&staged, sealed.staged()).unwrap();
    std::fs::write(&replica, []).unwrap();
    let ((prover, sector), ticket, seed) = (ours.owner.unwrap(), ours.public.ticket, ours.public.seed);
    let pieces =
        [filecoin_proofs::PieceInfo::new(ours.public.comm_d.to_bytes_le(), UnpaddedBytesAmount(2032)).unwrap()];
    let (cache, sector) = (dir.path(), sector.into());
    let first =
        seal::seal_pre_commit_phase1(KiB2.seal_type(), cache, staged, &replica, prover, sector, ticket, &pieces);
    let second = seal::seal_pre_commit_phase2(first.unwrap(), cache, &replica).unwrap();
    let theirs = seal::seal_commit_phase1(cache, &replica, prover, sector, ticket, seed, second, &pieces).unwrap();
    assert!(serde_json::to_vec(&theirs).unwrap() == serde_json::to_vec(&ours.encode()).unwrap());
    let typed = Input::porep(&theirs, prover, sector.into()).unwrap();
    assert_eq!(first_difference(&native(&typed, 0).unwrap(), &native(&ours.into(), 0).unwrap()), None);
}

/// Compiles the input's circuit, and holds its last partition's witness to every row.
fn assert_satisfies_its_circuit(input: &Input) {
    check(input).unwrap();
    let compiled = circuit(input.kind(), input.size(), Path::new("")).compile(&silent).unwrap();
    let witness = native(input, input.partitions() - 1).unwrap();
    assert_eq!(witness.view().layout(), layout(input.kind(), input.size(), compiled.shape));
    assert_eq!(first_unsatisfied_row(&compiled, witness.view()), None, "{input:?}");
}

#[test]
#[ignore = "slow: compiles the full-size circuits"]
fn full_size_samples_satisfy_their_circuits() {
    for &kind in Kind::ALL {
        assert_satisfies_its_circuit(
            &Input::parse(&sample::sample(kind, GiB32, 1, &silent).unwrap(), None, None).unwrap(),
        );
    }
}

#[test]
#[ignore = "needs SAMPLES_DIR, a folder of inputs in .json files"]
fn other_samples_satisfy_their_circuits() {
    let dir = std::env::var_os("SAMPLES_DIR").expect("SAMPLES_DIR names a folder");
    for path in std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "json") {
            assert_satisfies_its_circuit(&Input::parse(&std::fs::read(&path).unwrap(), None, None).unwrap());
            eprintln!("{} holds", path.display());
        }
    }
}
