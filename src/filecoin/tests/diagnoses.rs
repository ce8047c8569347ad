//! An error names what is wrong, and nothing else.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::filecoin::SectorSize::{KiB2, MiB8};

fn error_of(request: SubmitRequest) -> Option<Error> {
    Input::from_request(request).and_then(|input| check(&input)).err()
}

/// Each makes one field of a good WindowPoSt wrong, and has the name that the error must then give.
type Change = (fn(&mut SubmitRequest, u8), &'static str);
const CHANGES: [Change; 5] = [
    (|request, noise| request.randomness[usize::from(noise % 31)] ^= 1 + noise / 2, "randomness"),
    (|request, _| request.registered_proof -= 5, "registered_proof"),
    (|request, noise| request.registered_proof += 1 + u64::from(noise % 3), "registered_proof"),
    (|request, _| request.registered_proof -= 1, "registered_proof"),
    (|request, noise| request.randomness.truncate(usize::from(noise % 32)), "randomness"),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_damaged_sectors_are_named_whatever_else_is_wrong_and_no_other(
        damage in prop::collection::btree_map(0..20usize, (any::<prop::sample::Index>(), 0..8u8, 0..6u8), 0..4),
        change in prop::option::of((0..CHANGES.len(), any::<u8>())),
    ) {
        static GOOD: std::sync::LazyLock<SubmitRequest> = std::sync::LazyLock::new(|| window(MiB8, 20));
        let mut request = SubmitRequest { sector_size: 0, ..GOOD.clone() };
        let (mut named, mut zeroed) = (Vec::new(), Vec::new());
        for (&position, &(at, bit, how)) in &damage {
            let proof = &mut request.vanilla_proofs[position];
            // Past the sector's number, without which a proof is another sector's.
            let (number, at) = (u64::from_le_bytes(*proof.first_chunk().unwrap()), 48 + at.index(proof.len() - 48));
            match how {
                0 => proof.fill(0),
                1 => proof[..at].fill(0),
                2 => proof[..at].fill(0x5a + bit),
                3 => proof.truncate(at),
                _ => proof[at] ^= 1 << bit,
            }
            if how < 3 { zeroed.push(position) } else { named.push(number) }
        }
        change.inspect(|&(index, noise)| CHANGES[index].0(&mut request, noise));
        let error = error_of(request);
        let text = error.as_ref().map(Error::to_string).unwrap_or_default();
        let listed = if let Some(Error::BadSectors { sectors, .. }) = &error { sectors.clone() } else { Vec::new() };
        match change {
            Some((4, _)) => prop_assert!(listed.is_empty() && text.contains("randomness has"), "{}", text),
            Some((index, _)) if damage.is_empty() => {
                prop_assert!(listed.is_empty() && text.contains(CHANGES[index].1) && !text.contains("skip"), "{}", text);
            }
            _ => {
                prop_assert_eq!((listed, error.is_some()), (named, !damage.is_empty()), "{}", text);
                prop_assert!(zeroed.is_empty() || text.contains(&format!("positions {zeroed:?}")), "{}", text);
            }
        }
    }
}

#[test]
fn a_bad_sector_is_named_before_the_order() {
    let mut request = window(KiB2, 3);
    request.vanilla_proofs.swap(0, 1);
    assert!(error_of(request.clone()).unwrap().to_string().contains("in ascending order"));
    request.vanilla_proofs[2][200] ^= 1;
    let bad = u64::from_le_bytes(*request.vanilla_proofs[2].first_chunk().unwrap());
    assert!(matches!(error_of(request), Some(Error::BadSectors { sectors, .. }) if sectors == [bad]));
}

#[test]
fn stray_proofs_among_good_ones_are_all_named_and_no_field_is_blamed() {
    let mut request = window(MiB8, 20);
    // Two other sectors' numbers, in the same order.
    (request.vanilla_proofs[18][5], request.vanilla_proofs[19][5]) = (1, 1);
    let text = error_of(request).unwrap().to_string();
    assert!(text.contains("positions [18, 19]") && !text.contains("randomness") && !text.contains("skip"), "{text}");
}

#[test]
fn a_winning_post_is_never_told_to_skip() {
    let (mut damaged, mut mistaken) = (winning(KiB2), winning(KiB2));
    damaged.vanilla_proofs[0][8] ^= 1;
    (mistaken.proof_kind, mistaken.registered_proof) = (3, 10);
    for (request, words) in [(damaged, "after a Snap"), (mistaken, "is for winning at 2KiB")] {
        let text = error_of(request).unwrap().to_string();
        assert!(text.contains(words) && !text.contains("skip"), "{text}");
    }
}

#[test]
fn a_c1_output_blames_its_owner_only_when_the_rest_holds() {
    let porep = commit(KiB2);
    let error = |change: fn(&mut crate::filecoin::wire::Commit)| {
        let mut commit = porep.encode();
        change(&mut commit);
        PoRep::new(commit, porep.owner).err().unwrap().to_string()
    };
    assert!(error(|commit| commit.registered_proof = KiB2.seal_types()[0]).contains("correct its registered_proof"));
    assert!(error(|commit| commit.ticket[0] ^= 1).contains("check its ticket"));
    for text in [error(|commit| commit.replica_id[0] ^= 1), error(|commit| commit.comm_d[0] ^= 1)] {
        assert!(!text.contains("miner"), "{text}");
    }
    let mut unfinished = bincode::serialize(&(1u64, vec![7u8; 500])).unwrap();
    unfinished[300..].fill(0);
    assert!(Input::parse(&unfinished, None, Some(1)).unwrap_err().to_string().contains("unfinished"));
}

#[test]
fn what_other_tools_save_is_read_or_explained() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let base64 = |proofs: &[Vec<u8>]| proofs.iter().map(|proof| BASE64_STANDARD.encode(proof)).collect::<Vec<_>>();
    let parse = |json: serde_json::Value| Input::parse(json.to_string().as_bytes(), None, None);
    let (porep, snap, proofs) = (commit(KiB2), snap(KiB2), window(KiB2, 2).vanilla_proofs);
    let sector = serde_json::json!({"Miner": 1000, "Number": porep.owner.unwrap().1});
    let update = serde_json::json!({"ProofType": 0, "old_r": snap.comm_r_old, "new_r": snap.comm_r_new,
        "new_d": snap.comm_d_new, "Proofs": base64(&snap.vanilla_proofs)});
    for job in [
        serde_json::json!({"SectorID": sector, "PoRep": porep.encode(), "Snap": null}),
        serde_json::json!({"PoRep": null, "Snap": update}),
    ] {
        check(&parse(job).unwrap()).unwrap();
    }
    for bare in [parse(base64(&proofs).into()), Input::parse(&proofs[0], None, None)] {
        assert!(bare.unwrap_err().to_string().contains("of a PoSt, without its randomness and type"));
    }
}
