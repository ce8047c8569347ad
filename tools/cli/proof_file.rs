//! A saved proof, in any of the forms in which people and hosts keep one.

use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use serde_json::Value;

use super::failure::BadUsage;
use super::files;

/// Far more than any proof takes, however it is spelt.
const PROOF_BYTES: u64 = 32 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let too_long = || BadUsage(format!("{} is far longer than any proof", path.display()));
    let file = files::read_up_to(path, PROOF_BYTES)?.ok_or_else(too_long)?;
    Ok(spelt_in(&file).unwrap_or(file))
}

/// The bytes that a file of text spells. A raw proof is never such a file.
fn spelt_in(file: &[u8]) -> Option<Vec<u8>> {
    let text = encoding_rs::UTF_8.decode(file).0;
    let in_json = serde_json::from_str(&text).ok().and_then(|value| from_json(&value));
    // lotus-bench prints it among other lines.
    let labelled = text.lines().find_map(|line| line.strip_prefix("proof:"));
    in_json.or_else(|| from_digits(labelled.unwrap_or(&text))).filter(|bytes| !bytes.is_empty())
}

/// Hex, or else base64.
fn from_digits(text: &str) -> Option<Vec<u8>> {
    let digits: String = text.split_ascii_whitespace().collect();
    let hex = hex::decode(digits.strip_prefix("0x").unwrap_or(&digits)).ok();
    hex.or_else(|| BASE64_STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).ok())
}

/// A string, a list of bytes or of partitions, or an object with one of those under a name that the hosts use.
fn from_json(value: &Value) -> Option<Vec<u8>> {
    const NAMES: [&str; 6] = ["ProofBytes", "PoStProofs", "Proofs", "Proof", "proofs", "proof"];
    match value {
        Value::String(text) => from_digits(text),
        Value::Number(byte) => Some(vec![byte.as_u64()?.try_into().ok()?]),
        Value::Array(parts) => Some(parts.iter().map(from_json).collect::<Option<Vec<_>>>()?.concat()),
        _ => from_json(NAMES.iter().find_map(|name| value.get(name))?),
    }
}

#[cfg(test)]
mod tests {
    use super::spelt_in;

    #[test]
    fn a_proof_is_read_as_people_and_hosts_save_it() {
        let hex = [&b"8aFF"[..], b"0x8aff\r\n", b"8a\nff\n", b"\xef\xbb\xbf8aff", b"\xff\xfe8\0a\0f\0f\0\r\0\n\0"];
        let others = [
            &b"iv\n8=\n"[..],
            b"\"iv8=\"",
            b"[138,255]",
            b"----\nproof: 8aff\nseal: commit phase 2: 5s\n",
            br#"[{"PoStProof":10,"ProofBytes":"iv8="}]"#,
            br#"{"proofs":["ig==","/w=="]}"#,
        ];
        for file in hex.into_iter().chain(others) {
            assert_eq!(spelt_in(file), Some(vec![0x8a, 0xff]), "{file:?}");
        }
        assert_eq!((spelt_in(&[0x8a, 0xff]), spelt_in(&[0; 192])), (None, None));
    }
}
