//! The forms in which an input is stored or sent.
//!
//! JSON is read in one pass into a struct that has the keys of every form, and the keys that were found
//! tell the form. So their order does not matter.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use super::post::MAX_SECTORS;
use super::request::{KIND_NAMES, SubmitRequest};
use super::wire::{self, Commit, List, Node, SizedProofs, UntypedCommit};
use crate::error::{Error, Result};

/// A non-interactive 64 GiB C1 output takes about two thirds of this in its wrapper.
pub const MAX_BYTES: usize = 1 << 30;
const FORMS: &str = "give a C1 output (JSON, wrapped or bincode) or a SubmitProofRequest in JSON";

/// A decoded file.
pub enum Document {
    /// A C1 output in JSON.
    Commit(Box<Commit>),
    /// A C1 output in bincode.
    Untyped(Box<UntypedCommit>),
    /// What lotus-bench and Curio put around a C1 output. A size of 0 is none.
    Wrapper { content: Vec<u8>, sector: Option<u64>, size: u64 },
    /// A `SubmitProofRequest`.
    Request { request: Box<SubmitRequest>, has_miner: bool },
    /// A Snap's vanilla proofs alone.
    SnapProofs(Vec<Vec<u8>>),
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let bad = |problem: String| Error::Input(format!("the input {}; {FORMS}", one_line(&problem)));
        if bytes.len() > MAX_BYTES {
            return Err(bad(format!("has {} bytes, and at most {MAX_BYTES} are read", bytes.len())));
        }
        // bincode starts with the number of partitions, in eight bytes.
        if matches!(bytes, [1..=u8::MAX, 0, 0, 0, 0, 0, 0, 0, ..]) {
            return Ok(Self::Untyped(wire::from_bincode(bytes).map_err(bad)?));
        }
        let text = to_utf8(bytes).map_err(bad)?;
        let malformed = |error: serde_json::Error| match error.is_eof() {
            true => bad(format!("is cut short at {} bytes", bytes.len())),
            false => bad(format!("is malformed ({error})")),
        };
        match text.trim_ascii_start().first() {
            Some(b'{') => serde_json::from_slice::<Keys>(&text).map_err(malformed)?.into_document().map_err(bad),
            Some(b'[') => Ok(Self::SnapProofs(decoded(serde_json::from_slice(&text).map_err(malformed)?))),
            Some(_) => {
                let start = text[..text.len().min(8)].escape_ascii();
                Err(bad(format!("starts with \"{start}\", so it is neither JSON nor bincode, and may be compressed")))
            }
            None => Err(bad("is empty".to_owned())),
        }
    }
}

/// serde's messages quote what they found, which can be of any length and have any characters.
fn one_line(message: &str) -> String {
    let (count, printable) = (message.chars().count(), |c: char| if c.is_control() { ' ' } else { c });
    if count <= 240 {
        return message.chars().map(printable).collect();
    }
    message.chars().take(120).chain("...".chars()).chain(message.chars().skip(count - 100)).map(printable).collect()
}

/// Drops a byte-order mark, and converts the UTF-16 that Windows shells write.
fn to_utf8(bytes: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    let (units, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xef, 0xbb, 0xbf, rest @ ..] => return Ok(rest.into()),
        [0xff, 0xfe, rest @ ..] | rest @ [1..=0x7f, 0, 1..=0x7f, 0, ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | rest @ [0, 1..=0x7f, 0, 1..=0x7f, ..] => (rest, u16::from_be_bytes),
        _ => return Ok(bytes.into()),
    };
    let text: Result<String, _> = char::decode_utf16(units.as_chunks().0.iter().copied().map(unit)).collect();
    text.map(|text| text.into_bytes().into()).map_err(|error| format!("is damaged UTF-16 ({error})"))
}

#[derive(Deserialize)]
struct Keys {
    #[serde(rename = "Phase1Out")]
    wrapped: Option<Base64>,
    #[serde(rename = "SectorNum")]
    wrapped_sector: Option<Label>,
    #[serde(rename = "SectorSize")]
    wrapped_size: Option<Label>,

    comm_r: Option<Node>,
    comm_d: Option<Node>,
    replica_id: Option<Node>,
    seed: Option<Node>,
    ticket: Option<Node>,

    #[serde(alias = "registeredProof")]
    registered_proof: Option<Label>,
    #[serde(alias = "vanillaProofs")]
    vanilla_proofs: Option<Proofs>,

    /// A `ProveRequest` has the request under this key.
    submit: Option<Box<Keys>>,
    #[serde(alias = "proofKind")]
    proof_kind: Option<Label>,
    #[serde(alias = "sectorSize")]
    sector_size: Option<Label>,
    #[serde(alias = "vanillaProof")]
    vanilla_proof: Option<Base64>,
    #[serde(alias = "sectorNumber")]
    sector_number: Option<Label>,
    #[serde(alias = "minerId")]
    miner_id: Option<Label>,
    randomness: Option<Base64>,
    #[serde(alias = "partitionIndex")]
    partition_index: Option<Label>,
    #[serde(alias = "commROld")]
    comm_r_old: Option<Base64>,
    #[serde(alias = "commRNew")]
    comm_r_new: Option<Base64>,
    #[serde(alias = "commDNew")]
    comm_d_new: Option<Base64>,
}

impl Keys {
    fn into_document(mut self) -> Result<Document, String> {
        if let Some(request) = self.submit {
            return request.into_document();
        }
        if let Some(Base64(content)) = self.wrapped {
            let (sector, size) =
                (number("SectorNum", &self.wrapped_sector)?, number("SectorSize", &self.wrapped_size)?);
            return Ok(Document::Wrapper { content, sector, size: size.unwrap_or(0) });
        }
        match self.vanilla_proofs.take() {
            Some(Proofs::Sealed(proofs)) => self.into_commit(proofs),
            Some(Proofs::Encoded(proofs)) => self.into_request(proofs),
            None => self.into_request(Vec::new()),
        }
    }

    fn into_commit(self, vanilla_proofs: SizedProofs) -> Result<Document, String> {
        let missing = |key: &str| format!("is a C1 output without its {key}");
        let Label(name) = self.registered_proof.ok_or_else(|| missing("registered_proof"))?;
        let registered_proof = Deserialize::deserialize(StrDeserializer::<de::value::Error>::new(&name))
            .map_err(|_| format!("has the unknown registered_proof {name:?}"))?;
        Ok(Document::Commit(Box::new(Commit {
            registered_proof,
            vanilla_proofs,
            comm_r: self.comm_r.ok_or_else(|| missing("comm_r"))?,
            comm_d: self.comm_d.ok_or_else(|| missing("comm_d"))?,
            replica_id: self.replica_id.ok_or_else(|| missing("replica_id"))?,
            seed: self.seed.ok_or_else(|| missing("seed"))?,
            ticket: self.ticket.ok_or_else(|| missing("ticket"))?,
        })))
    }

    fn into_request(self, vanilla_proofs: Vec<Vec<u8>>) -> Result<Document, String> {
        let Some(Label(kind)) = &self.proof_kind else {
            return Err("has no Phase1Out, no proof_kind and no vanilla_proofs of a sealed sector".to_owned());
        };
        let named = KIND_NAMES.iter().position(|name| name == kind).map(|number| number as i32);
        let bytes = |field: Option<Base64>| field.map_or_else(Vec::new, |Base64(bytes)| bytes);
        let request = SubmitRequest {
            proof_kind: named.or(kind.parse().ok()).ok_or_else(|| format!("has the unknown proof_kind {kind:?}"))?,
            sector_size: number("sector_size", &self.sector_size)?.unwrap_or(0),
            registered_proof: number("registered_proof", &self.registered_proof)?.unwrap_or(0),
            vanilla_proof: bytes(self.vanilla_proof),
            vanilla_proofs,
            sector_number: number("sector_number", &self.sector_number)?.unwrap_or(0),
            miner_id: number("miner_id", &self.miner_id)?.unwrap_or(0),
            randomness: bytes(self.randomness),
            partition_index: number("partition_index", &self.partition_index)?.unwrap_or(0),
            comm_r_old: bytes(self.comm_r_old),
            comm_r_new: bytes(self.comm_r_new),
            comm_d_new: bytes(self.comm_d_new),
        };
        Ok(Document::Request { request: Box::new(request), has_miner: self.miner_id.is_some() })
    }
}

/// A name or a whole number. protobuf's mapping writes 64-bit numbers as strings, and enums either way.
struct Label(String);

fn number<T: std::str::FromStr>(key: &str, label: &Option<Label>) -> Result<Option<T>, String> {
    let parse =
        |Label(text): &Label| text.parse().map_err(|_| format!("has {text:?} for {key}, which takes a whole number"));
    label.as_ref().map(parse).transpose()
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl Visitor<'_> for Text {
            type Value = Label;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a name or a whole number")
            }

            fn visit_u64<E>(self, number: u64) -> Result<Label, E> {
                Ok(Label(number.to_string()))
            }

            /// `1000.0` is a whole number in protobuf's mapping, as long as no digit can have been lost.
            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Label, E> {
                if number.abs() >= 2f64.powi(53) {
                    return Err(E::invalid_value(de::Unexpected::Float(number), &self));
                }
                Ok(Label(number.to_string()))
            }

            fn visit_str<E>(self, text: &str) -> Result<Label, E> {
                Ok(Label(text.to_owned()))
            }
        }

        deserializer.deserialize_any(Text)
    }
}

/// Bytes in either base64 alphabet, padded or not, on one line or several.
struct Base64(Vec<u8>);

fn decoded(list: List<Base64, MAX_SECTORS>) -> Vec<Vec<u8>> {
    list.0.into_iter().map(|Base64(bytes)| bytes).collect()
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl Visitor<'_> for Text {
            type Value = Base64;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a base64 string")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Base64, E> {
                const LENIENT: GeneralPurposeConfig =
                    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
                const ENGINES: [GeneralPurpose; 2] =
                    [GeneralPurpose::new(&STANDARD, LENIENT), GeneralPurpose::new(&URL_SAFE, LENIENT)];
                let bytes = ENGINES[0].decode(text).or_else(|_| {
                    let text: String = text.split_ascii_whitespace().collect();
                    ENGINES[usize::from(text.contains(['-', '_']))].decode(text)
                });
                bytes.map(Base64).map_err(|error| E::custom(format_args!("bad base64: {error}")))
            }
        }

        deserializer.deserialize_str(Text)
    }
}

/// A C1 output and a request both have the key `vanilla_proofs`.
enum Proofs {
    Sealed(SizedProofs),
    Encoded(Vec<Vec<u8>>),
}

impl<'de> Deserialize<'de> for Proofs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Proofs;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a sealed sector's proofs or a list of base64 strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Proofs, A::Error> {
                SizedProofs::deserialize(MapAccessDeserializer::new(map)).map(Proofs::Sealed)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Proofs, A::Error> {
                List::deserialize(SeqAccessDeserializer::new(list)).map(decoded).map(Proofs::Encoded)
            }
        }

        deserializer.deserialize_any(Either)
    }
}
