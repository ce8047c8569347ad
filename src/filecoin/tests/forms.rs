//! Every form of an input gives the same input.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::*;
use crate::filecoin::input::Proofs;
use crate::filecoin::kind::Kind;
use SectorSize::*;

fn assert_same(found: Result<Input>, expected: &PoRep, form: &str) {
    let found = found.unwrap_or_else(|error| panic!("{form}: {error}"));
    let Proofs::PoRep(found) = &*found.proofs else { panic!("{form}: another kind") };
    assert_eq!((found.scheme.proof_type, found.owner), (expected.scheme.proof_type, expected.owner), "{form}");
    assert!((&found.public, &found.partitions) == (&expected.public, &expected.partitions), "{form}");
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn every_form_of_every_seal_type_is_read() {
    for proof_type in KiB2.seal_types() {
        let porep = Sealed::new(porep::Scheme::new(proof_type), &mut source(KiB2), &silent).commit();
        check(&porep.clone().into()).unwrap();
        let (commit, sector) = (porep.encode(), porep.owner.unwrap().1);
        let (raw, wrapped) = (serde_json::to_vec(&commit).unwrap(), sample::wrapped(&porep).unwrap());
        // The lower crate's bincode is the upper one's without its two tags.
        let untyped = bincode::serialize(&commit).unwrap().split_off(8);
        for (form, bytes) in [("raw", &raw), ("bincode", &untyped), ("wrapper", &wrapped)] {
            assert_same(Input::parse(bytes, None, Some(sector)), &porep, form);
            let fields = SubmitRequest { proof_kind: 1, miner_id: 1000, sector_number: sector, ..Default::default() };
            assert_same(Input::from_request(SubmitRequest { vanilla_proof: bytes.clone(), ..fields }), &porep, form);
        }
        assert_same(Input::parse(&wrapped, None, None), &porep, "wrapper");
    }
}

#[test]
fn json_is_read_in_any_order_layout_and_encoding() {
    let porep = commit(KiB2);
    let sector = porep.owner.unwrap().1;
    let Value::Object(keys) = serde_json::to_value(porep.encode()).unwrap() else { panic!("no object") };
    let mut entries: Vec<_> = keys.iter().map(|(key, value)| format!("{key:?}: {value}")).collect();
    entries.sort();
    let (sorted, pretty) = (format!("{{{}}}", entries.join(",")), serde_json::to_string_pretty(&keys).unwrap());
    entries.reverse();
    let lines = STANDARD.encode(&sorted).as_bytes().chunks(76).collect::<Vec<_>>().join(&b'\n');
    let request = json!({
        "proofKind": "POREP_SEAL_COMMIT", "registeredProof": 5.0, "minerId": "1000", "sectorNumber": sector,
        "vanillaProof": URL_SAFE_NO_PAD.encode(&sorted), "requestId": "any", "priority": "NORMAL", "randomness": null,
    });
    for (form, bytes) in [
        ("sorted", sorted.clone().into_bytes()),
        ("reversed", format!("\r\n {{{}}}\n", entries.join(",")).into_bytes()),
        ("pretty", pretty.replace('\n', "\r\n").into_bytes()),
        ("marked", format!("\u{feff}{sorted}").into_bytes()),
        ("UTF-16LE", utf16(&format!("\u{feff}{sorted}"), u16::to_le_bytes)),
        ("UTF-16BE", utf16(&format!("\u{feff}{sorted}"), u16::to_be_bytes)),
        ("unmarked UTF-16", utf16(&format!("\n{sorted}"), u16::to_le_bytes)),
        ("base64 in lines", json!({ "Phase1Out": String::from_utf8(lines).unwrap() }).to_string().into_bytes()),
        ("request", request.to_string().into_bytes()),
        ("ProveRequest", json!({ "submit": request }).to_string().into_bytes()),
    ] {
        assert_same(Input::parse(&bytes, None, Some(sector)), &porep, form);
    }
}

#[test]
fn samples_are_valid_and_follow_their_seed() {
    for &kind in Kind::ALL {
        let [first, again, other] = [1, 1, 2].map(|seed| sample::sample(kind, KiB2, seed, &silent).unwrap());
        assert!(first == again && first != other);
        let input = Input::parse(&first, None, None).unwrap();
        assert_eq!((input.kind(), input.size(), check(&input)), (kind, KiB2, Ok(())));
    }
}

#[test]
fn a_snap_needs_neither_its_size_nor_its_commitments() {
    let request = snap(KiB2);
    let expected = Input::from_request(SubmitRequest { sector_size: 0, ..request.clone() }).unwrap();
    let alone = Input::parse(sample::to_json(&request)["vanilla_proofs"].to_string().as_bytes(), None, None).unwrap();
    assert_eq!(alone.vanilla().public_inputs(0), expected.vanilla().public_inputs(0));
}

#[test]
fn randomness_is_masked() {
    let mut request = winning(KiB2);
    request.randomness[31] |= 0xc0;
    assert_eq!(check(&Input::from_request(request).unwrap()), Ok(()));
}
