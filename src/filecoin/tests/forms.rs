//! Every form of an input gives the same input.

use SectorSize::*;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use blstrs::Scalar;
use ff::Field;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::filecoin::document::Document;
use crate::filecoin::gadgets::merkle::{Path, Tree};
use crate::filecoin::input::Proofs;
use crate::filecoin::kind::Kind;

fn assert_same(found: Result<Input>, expected: &PoRep, form: &str) {
    let found = found.unwrap_or_else(|error| panic!("{form}: {error}"));
    let Proofs::PoRep(found) = &*found.proofs else { panic!("{form}: another kind") };
    assert_eq!((found.scheme.proof_type, found.owner), (expected.scheme.proof_type, expected.owner), "{form}");
    assert!((&found.public, &found.partitions) == (&expected.public, &expected.partitions), "{form}");
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

fn utf32(text: &str, unit: fn(u32) -> [u8; 4]) -> Vec<u8> {
    text.chars().map(u32::from).flat_map(unit).collect()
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
        ("a C string", format!("{sorted}\0").into_bytes()),
        ("Windows-1252", [b"{\"note\": \"caf\xe9\",", &sorted.as_bytes()[1..]].concat()),
        ("Go's any case", json!({ "phase1out": STANDARD.encode(&sorted), "Ticket": "" }).to_string().into_bytes()),
        ("base64 in lines", json!({ "Phase1Out": String::from_utf8(lines).unwrap() }).to_string().into_bytes()),
        ("request", request.to_string().into_bytes()),
        ("ProveRequest", json!({ "submit": request }).to_string().into_bytes()),
    ] {
        assert_same(Input::parse(&bytes, None, Some(sector)), &porep, form);
    }
    for bytes in [utf16(&sorted, u16::to_le_bytes), utf32(&format!("\u{feff}{sorted}"), u32::to_le_bytes)] {
        assert!(Input::parse(&bytes, None, Some(sector)).unwrap_err().to_string().contains("iconv"));
    }
}

fn request_of(json: &str) -> Result<SubmitRequest> {
    let Document::Request { request, .. } = Document::parse(json.as_bytes())? else { panic!("no request: {json}") };
    Ok(*request)
}

#[test]
fn every_spelling_of_the_json_mapping_is_read() {
    let expected = SubmitRequest {
        proof_kind: 3,
        miner_id: 1500,
        vanilla_proofs: vec![vec![0xfb, 0xff], Vec::new()],
        ..Default::default()
    };
    let kinds = ["3", "\"3\"", "3.0", "0.3e1", "\"WINDOW_POST_PARTITION\""];
    let miners = ["1500", "1500.00", "1.5e3", "15E+2", "150000e-2"];
    let zeros = ["0", "-0", "0.0", "\"-0\"", "\"0e99\"", "null"];
    let proofs = ["+/8=", "+/8", "-_8=", "-_8", "+\\/8\\u003d", "+/\\r\\n8="];
    let keys = ["miner_id", "minerId", "MinerID", "miner\\u005fid"];
    for index in 0..60 {
        let pick = |list: &[&'static str]| list[index % list.len()];
        let (kind, miner, zero, proof, key) = (pick(&kinds), pick(&miners), pick(&zeros), pick(&proofs), pick(&keys));
        let quote = if index < 30 { "" } else { "\"" };
        let json = format!(
            r#"{{"proofKind": {kind}, "{key}": {quote}{miner}{quote}, "partitionIndex": {zero}, "sectorSize": {zero},
            "vanillaProofs": ["{proof}", ""], "vanillaProof": "", "commROld": null, "priority": 3, "unknown": [{{}}]}}"#
        );
        assert_eq!(request_of(&json), Ok(expected.clone()), "{json}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_quoted_number_is_exact_wherever_its_point_is(number: u64, zeros in 0..5usize, point: prop::sample::Index) {
        let spell = |last: &str| {
            let digits = format!("{number}{}{last}", "0".repeat(zeros));
            let (whole, fraction) = digits.split_at(1 + point.index(digits.len() - 1));
            let exponent = fraction.len() as i32 - zeros as i32 - 1;
            request_of(&format!(r#"{{"proof_kind": 1, "sector_number": "{whole}.{fraction}e{exponent}"}}"#))
        };
        prop_assert_eq!(spell("0").map(|request| request.sector_number), Ok(number));
        prop_assert!(spell("1").is_err());
    }
}

/// The largest real input: every byte of every challenge takes three digits.
#[test]
fn a_non_interactive_64_gib_c1_output_is_within_the_limits() {
    fn widen(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(widen),
            Value::Object(fields) => fields.values_mut().for_each(widen),
            Value::Number(number) if number.as_u64() < Some(255) => *number = 255.into(),
            _ => {}
        }
    }
    let scheme = porep::Scheme::new(GiB64.seal_types()[3]);
    assert!(scheme.is_non_interactive());
    let (partitions, challenges) = (scheme.partitions(), scheme.challenges());
    let path = |tree: Tree| {
        let siblings = vec![Scalar::ONE; tree.levels().map(|level| level.arity() - 1).sum()];
        Path { index: (1 << 31) - 1, leaf: Scalar::ONE, root: Scalar::ONE, siblings }
    };
    let (data, replica) = (path(Tree::Data(GiB64.depth())), path(Tree::Replica(GiB64.depth())));
    let columns = vec![porep::Column { labels: vec![Scalar::ONE; scheme.layers()], path: replica.clone() }; 15];
    let mut shape = vec![Vec::new(); partitions];
    shape[0] = vec![porep::Challenge { data, replica, columns }; challenges];
    let mut file = serde_json::to_value(PoRep { scheme, partitions: shape, ..commit(KiB2) }.encode()).unwrap();
    widen(&mut file);

    // It has all its partitions and one of them is full, so every list is as long as it gets.
    let file = file.to_string();
    assert!(matches!(Document::parse(file.as_bytes()), Ok(Document::Commit(_))));
    let (raw, base64) = (file.len() * partitions, |bytes: usize| bytes.div_ceil(3) * 4 + 1000);
    let in_request = base64(base64(raw));
    assert!((500_000_000..600_000_000).contains(&raw) && 2 * in_request < Input::MAX_BYTES, "{raw}");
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
