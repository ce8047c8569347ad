//! Bad input gives one line that names its cause.

use SectorSize::*;
use blstrs::Scalar;
use ff::Field;
use rand::{Rng, SeedableRng};

use super::*;
use crate::filecoin::input::Proofs;
use crate::filecoin::kind::Kind;
use crate::filecoin::porep::Challenge;

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("accepted, instead of {words:?}") };
    let message = error.to_string();
    assert!(error.is_bad_input() && message.contains(words), "{message:?} lacks {words:?}");
    assert!(!message.contains('\n') && message.len() < 500, "{message}");
}

fn checked(request: SubmitRequest) -> Result<()> {
    check(&Input::from_request(request)?)
}

#[test]
fn a_wrong_miner_or_sector_is_refused_at_once() {
    let porep = commit(KiB2);
    let file = sample::wrapped(&porep).unwrap();
    assert_refused(Input::parse(&file, Some(1001), None), "not sealed by miner 1001");
    assert_refused(Input::parse(&file, None, Some(0)), "as sector 0");
    assert_refused(Input::parse(&serde_json::to_vec(&porep.encode()).unwrap(), None, None), "give its sector's number");
}

#[test]
fn a_damaged_challenge_is_named_by_the_check_and_by_the_witness() {
    let good = Sealed::new(porep::Scheme::new(KiB2.seal_types()[3]), &mut source(KiB2), &silent).commit();
    type Damage = fn(&mut Challenge) -> &mut Scalar;
    let cases: [(Damage, &str); 8] = [
        (|c| &mut c.data.siblings[5], "tree D does not hash"),
        (|c| &mut c.data.root, "tree D names another root"),
        (|c| &mut c.replica.siblings[9], "tree R does not hash"),
        (|c| &mut c.replica.leaf, "not the data plus the last label"),
        (|c| &mut c.columns[3].labels[1], "column of parent 3 do not hash"),
        (|c| &mut c.columns[13].path.siblings[0], "column of parent 13 does not hash"),
        (|c| &mut c.columns[14].labels[1], "label in layer 2"),
        (|c| &mut c.columns[14].path.siblings[13], "node's column does not hash"),
    ];
    for (damage, words) in cases {
        let mut bad = good.clone();
        *damage(&mut bad.partitions[12][1]) += Scalar::ONE;
        let input = PoRep::new(bad.encode(), bad.owner).map(Input::from);
        for words in ["partition 12, challenge 1: ", words] {
            assert_refused(input.clone().and_then(|input| check(&input)), words);
            assert_refused(input.clone().and_then(|input| native(&input, 12)), words);
        }
    }
    let mut swapped = good.clone();
    swapped.partitions.swap(3, 4);
    assert_refused(PoRep::new(swapped.encode(), None), "partition 3, challenge 0: the path in tree D opens node");
    swapped.partitions.pop();
    assert_refused(PoRep::new(swapped.encode(), None), "has 12 partitions");
}

#[test]
fn a_snap_is_checked_beyond_what_its_circuit_reads() {
    let mut request = snap(KiB2);
    let input = Input::from_request(request.clone()).unwrap();
    let Proofs::Snap(decoded) = &*input.proofs else { panic!("another kind") };
    let (sibling, proof) = (decoded.partitions[0].challenges[6].data.siblings[5], &mut request.vanilla_proofs[0]);
    let at = proof.windows(32).rposition(|node| node == sibling.to_bytes_le()).unwrap();
    proof[at] ^= 1;
    let input = Input::from_request(request).unwrap();
    assert!(native(&input, 0).is_ok());
    assert_refused(check(&input), "the path in the new data does not hash");
}

#[test]
fn every_bad_sector_is_listed() {
    let mut request = window(GiB32, 40);
    let first = u64::from_le_bytes(request.vanilla_proofs[0][..8].try_into().unwrap());
    request.vanilla_proofs[1][200] ^= 1;
    request.vanilla_proofs[2].truncate(1000);
    request.vanilla_proofs[3][8..40].fill(0xff);
    request.vanilla_proofs[4].truncate(20);
    request.vanilla_proofs[17][8] ^= 1;
    request.vanilla_proofs[39][48..56].fill(0xff);
    let input = Input::from_request(request).unwrap();
    let Err(Error::BadSectors { sectors, reason, .. }) = check(&input) else { panic!("no bad sectors") };
    assert_eq!(sectors, [1, 2, 3, 4, 17, 39].map(|position| first + position));
    assert_eq!(reason, format!("sector {}: path 0 does not hash to its root", first + 1));

    let mut request = window(KiB2, 2);
    request.vanilla_proofs.iter_mut().for_each(|proof| proof[200] ^= 1);
    let result = native(&Input::from_request(request).unwrap(), 0);
    assert!(matches!(result, Err(Error::BadSectors { sectors, .. }) if sectors.len() == 2));
}

#[test]
fn a_bad_request_is_refused() {
    let (window, winning, snap) = (window(KiB2, 3), winning(KiB2), snap(KiB2));
    type Change = fn(&mut SubmitRequest);
    let cases: [(&SubmitRequest, Change, &str); 16] = [
        (&window, |r| r.vanilla_proofs.clear(), "no sectors"),
        (&window, |r| r.vanilla_proofs.swap(0, 1), "ascending"),
        (&window, |r| r.vanilla_proofs[1] = r.vanilla_proofs[0].clone(), "each sector once"),
        (&window, |r| r.vanilla_proofs[2].clear(), "positions [2] have lost"),
        (&window, |r| r.vanilla_proofs[1..].iter_mut().for_each(|proof| proof.fill(0)), "positions [1, 2]"),
        (&window, |r| r.partition_index = 1, "at most 2"),
        (&window, |r| r.registered_proof = 0, "use 5 to 14"),
        (&window, |r| r.sector_size = 8 << 20, "sector_size is for"),
        (&window, |r| r.randomness[0] ^= 1, "other challenges"),
        (&winning, |r| r.randomness.clear(), "randomness has 0 bytes"),
        (&winning, |r| r.vanilla_proofs.push(Vec::new()), "at most 1"),
        (&winning, |r| r.proof_kind = -1, "proof_kind is -1"),
        (&snap, |r| std::mem::swap(&mut r.comm_r_old, &mut r.comm_r_new), "swapped"),
        (&snap, |r| r.comm_d_new[0] ^= 1, "comm_d_new"),
        (&snap, |r| r.comm_r_new.fill(0xff), "no field element"),
        (&snap, |r| r.registered_proof = 3, "16 partitions"),
    ];
    for (good, change, words) in cases {
        let mut request = good.clone();
        change(&mut request);
        assert_refused(checked(request), words);
    }
}

/// Nothing in a vanilla proof goes unread, so no damage reaches a stock circuit, which might panic on it.
#[test]
fn any_flipped_bit_is_refused() {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let porep = commit(KiB2);
    let vanilla_proof = bincode::serialize(&porep.encode()).unwrap().split_off(8);
    let sector_number = porep.owner.unwrap().1;
    let porep = SubmitRequest { proof_kind: 1, miner_id: 1000, sector_number, vanilla_proof, ..Default::default() };
    for good in [porep, snap(KiB2), window(KiB2, 1), winning(KiB2)] {
        assert_eq!(checked(good.clone()), Ok(()));
        for _ in 0..200 {
            let mut request = good.clone();
            let bytes = request.vanilla_proofs.first_mut().unwrap_or(&mut request.vanilla_proof);
            let at = rng.gen_range(0..bytes.len());
            bytes[at] ^= 1 << rng.gen_range(0..8);
            assert!(checked(request).is_err_and(|error| error.is_bad_input()), "byte {at} of {:?}", good.kind());
        }
    }
}

#[test]
fn what_is_no_input_is_refused() {
    let file = sample::sample(Kind::PoRep, KiB2, 0, &silent).unwrap();
    let huge_list = [&[1, 0, 0, 0, 0, 0, 0, 0][..], &[0xff; 64]].concat();
    let long = format!("{{\"comm_r\": \"{}\\n\"}}", "x".repeat(10_000));
    let long_name = long.replace("comm_r", "proof_kind");
    let many = format!("[{}", "\"\",".repeat(70_000));
    let cases: [(&[u8], &str); 25] = [
        (b" \n", "is empty"),
        (b"\xfd7zXZ\0", "`xz -dc`"),
        (b"eyJhIjoxfQ==", "`base64 -d`"),
        (b"{\n  \"miner_id\": NaN,\n}", "at line 2 column 15, near `\"miner_id\": NaN,`"),
        (b"<html>", "neither JSON nor bincode"),
        (b"{}\n{}", "trailing characters at line 2"),
        (br#"{"miner_id": 1, "minerId": 1}"#, "duplicate field `miner_id`"),
        (br#"{"SectorNum": null, "SectorNum": 2}"#, "duplicate field `SectorNum`"),
        (br#"{"Phase1Out": "", "proof_kind": 1}"#, "both Phase1Out and proof_kind"),
        (br#"{"submit": {"proof_kind": 3}, "proof_kind": 4}"#, "both submit and proof_kind"),
        (br#"{"submit": [1]}"#, "expected an object"),
        (br#"{"proof_kind": 3, "miner_id": -1}"#, "\"-1\" for miner_id"),
        (br#"{"proof_kind": 3, "miner_id": "1e2147483647"}"#, "for miner_id"),
        (br#"{"proof_kind": 3, "miner_id": 9007199254740993.0}"#, "needs quotes"),
        (br#"{"proof_kind": 3, "partition_index": 4294967296}"#, "2^32 - 1"),
        (many.as_bytes(), "more than the 65536 items"),
        (b"{}", "has no Phase1Out"),
        (b"[]", "is missing"),
        (br#"{"Phase1Out": "!"}"#, "bad base64"),
        (br#"{"proof_kind": "PC2"}"#, "unknown proof_kind"),
        (br#"{"proof_kind": 3, "miner_id": "f01"}"#, "miner_id"),
        (&file[..file.len() / 2], "cut short"),
        (&huge_list, "cannot be decoded"),
        (long.as_bytes(), "malformed"),
        (long_name.as_bytes(), "more than 128 bytes"),
    ];
    for (bytes, words) in cases {
        assert_refused(Input::parse(bytes, None, Some(1)), words);
    }
    assert_refused(Input::parse("{\"submit\":".repeat(1000).as_bytes(), None, None), "recursion limit");
    // What is skipped takes no stack, however deep it is.
    assert_refused(Input::parse(format!("{{\"a\":{}", "[".repeat(1 << 20)).as_bytes(), None, None), "cut short");
    // These pages are never touched.
    assert_refused(Input::parse(&vec![0; Input::MAX_BYTES + 1], None, None), "at most 2147483648");
}
