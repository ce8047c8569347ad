//! Any bytes as an input, which is read, checked and turned into a witness. The first byte says how:
//!
//! - 0: a file.
//! - Otherwise one of four good requests. A type number and a partition follow, and then its first vanilla
//!   proof, which is so reached without base64.

use serde_json::json;

use super::*;
use crate::diagnostics::fuzz::driver;
use crate::filecoin::kind::Kind;

/// What has passed the check must have a witness and public inputs, and what is refused must be told why.
fn is_accepted(input: Result<Input>) -> bool {
    let outcome = input.and_then(|input| {
        let (vanilla, last) = (input.vanilla(), input.partitions() - 1);
        // A full-size witness takes gigabytes, whatever the request holds. The engine has a budget for it.
        if input.kind() != Kind::Winning && input.size() > SectorSize::MiB512 {
            return check(&input);
        }
        let (checked, written) = (check(&input), native(&input, last).and_then(|_| vanilla.public_inputs(last)));
        assert!(checked.is_err() || written.is_ok(), "it passed the check, but {written:?}");
        // A lone PoSt partition may be checked by its synthesis alone. The other kinds are always checked first.
        let is_lone_post = last == 0 && matches!(input.kind(), Kind::Window | Kind::Winning);
        assert!(!is_lone_post || checked.is_ok() || written.is_err(), "it has a witness, but {checked:?}");
        checked
    });
    outcome.inspect_err(assert_is_refusal).is_ok()
}

fn assert_is_refusal(error: &Error) {
    let message = error.to_string();
    assert!(error.is_bad_input() && !message.contains(char::is_control) && message.len() < 2000, "{message:?}");
}

#[test]
fn fuzz_requests() {
    let porep = commit(SectorSize::KiB2);
    let (sector_number, vanilla_proof) =
        (porep.owner.unwrap().1, bincode::serialize(&porep.encode()).unwrap().split_off(8));
    let requests = [
        SubmitRequest { proof_kind: 1, miner_id: 1000, sector_number, vanilla_proof, ..Default::default() },
        snap(SectorSize::KiB2),
        window(SectorSize::KiB2, 3),
        winning(SectorSize::KiB2),
    ];
    let small = sample::to_json(&window(SectorSize::KiB2, 1));
    let files = [
        serde_json::to_vec(&porep.encode()).unwrap(),
        sample::wrapped(&porep).unwrap(),
        sample::to_json(&requests[1])["vanilla_proofs"].to_string().into_bytes(),
        serde_json::to_vec_pretty(&json!({ "submit": small })).unwrap(),
        format!("\u{feff}{small}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        small.to_string().into_bytes(),
    ];
    let mut seeds: Vec<_> = files.iter().map(|file| [&[0], &file[..]].concat()).collect();
    seeds.extend(requests.iter().zip(1..).map(|(request, mode)| {
        let first = request.vanilla_proofs.first().unwrap_or(&request.vanilla_proof);
        [&[mode, request.registered_proof as u8, 0], &first[..]].concat()
    }));

    driver::run(400, &seeds, move |bytes| match *bytes {
        [0, ref file @ ..] => is_accepted(Input::parse(file, None, Some(sector_number))),
        [mode @ 1..=4, number, partition, ref proof @ ..] => {
            let mut request = requests[usize::from(mode) - 1].clone();
            (request.registered_proof, request.sector_size) = (number.into(), 0);
            request.partition_index = i32::from(partition as i8) as u32;
            *request.vanilla_proofs.first_mut().unwrap_or(&mut request.vanilla_proof) = proof.to_vec();
            is_accepted(Input::from_request(request))
        }
        _ => false,
    });
}
