//! The forms in which an input is stored or sent.
//!
//! JSON is read in one pass into a struct that has the keys of every form, and the keys that were found
//! tell the form. So their order does not matter.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use super::post::MAX_SECTORS;
use super::request::{KIND_NAMES, SubmitRequest};
use super::spelling::{AnyCase, Base64, Label, Spelling};
use super::wire::{self, Commit, List, Node, SectorProof, SizedProofs, UntypedCommit};
use crate::error::{Error, Result};

/// Room for a non-interactive 64 GiB C1 output in a wrapper, in a request, in UTF-16.
pub const MAX_BYTES: usize = 2 << 30;
const FORMS: &str = "give a C1 output (JSON, wrapped or bincode) or a SubmitProofRequest in JSON";
/// The first bytes of what has to be unpacked first, its name, and the command that unpacks it.
const PACKED: [(&[u8], &str, &str); 6] = [
    (b"\xfd7zXZ", "compressed with xz", "xz -dc"),
    (b"\x1f\x8b", "compressed with gzip", "gzip -dc"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "zstd -dc"),
    (b"BZh", "compressed with bzip2", "bzip2 -dc"),
    (b"PK\x03\x04", "a zip archive", "funzip"),
    (b"eyJ", "JSON in base64", "base64 -d"),
];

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
    /// A PoRep from Curio's snark market.
    Market { commit: Box<Commit>, miner: Option<u64>, sector: Option<u64> },
    /// A Snap's vanilla proofs alone.
    SnapProofs(Vec<Vec<u8>>),
}

impl Document {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let bad = |problem: String| Error::Input(format!("the input {}; {FORMS}", one_line(&problem)));
        if bytes.len() > MAX_BYTES {
            return Err(bad(format!("has {} bytes, and at most {MAX_BYTES} are read", bytes.len())));
        }
        if is_of_post(bytes) {
            return Err(incomplete_post("is one sector's raw vanilla proof", "its base64"));
        }
        // bincode starts with the number of partitions, in eight bytes.
        if matches!(bytes, [1..=u8::MAX, 0, 0, 0, 0, 0, 0, 0, ..]) {
            // It ends in the seed and the ticket. Some sealers give the file its length before they write it.
            if bytes.ends_with(&[0; 64]) {
                return Err(Error::Input("the C1 output is unfinished, as it ends in zeros; run C1 again".to_owned()));
            }
            return Ok(Self::Untyped(wire::from_bincode(bytes).map_err(bad)?));
        }
        if let Some((_, name, command)) = PACKED.iter().find(|(start, ..)| bytes.starts_with(start)) {
            return Err(Error::Input(format!("the input is {name}; pipe it through `{command}`")));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        // A C string ends in a zero.
        let text = text.trim_end_matches(['\0', ' ', '\t', '\r', '\n']).as_bytes();
        if text.iter().take(4).any(|&byte| byte == 0) {
            let problem = "the input has zero bytes, as in UTF-32 or in UTF-16 without a byte-order mark";
            return Err(Error::Input(format!("{problem}; convert it to UTF-8, as with `iconv -f UTF-16LE -t UTF-8`")));
        }
        let malformed = |error: serde_json::Error| match error.is_eof() {
            true => bad(format!("is cut short at {} bytes", bytes.len())),
            false => bad(format!("is malformed ({error}, near `{}`)", excerpt(text, &error))),
        };
        match text {
            _ if text.trim_ascii_start().starts_with(b"{") => {
                serde_json::from_slice::<AnyCase<Keys>>(text).map_err(malformed)?.0.into_document().map_err(bad)
            }
            _ if text.trim_ascii_start().starts_with(b"[") => {
                let proofs = decoded(serde_json::from_slice(text).map_err(malformed)?);
                match proofs.iter().any(|proof| is_of_post(proof)) {
                    true => Err(incomplete_post("is a list of vanilla proofs", "this list")),
                    false => Ok(Self::SnapProofs(proofs)),
                }
            }
            [] => Err(bad("is empty".to_owned())),
            _ => {
                let start = bytes[..bytes.len().min(8)].escape_ascii();
                Err(bad(format!("starts with \"{start}\", so it is neither JSON nor bincode")))
            }
        }
    }
}

/// Whether bytes are a sector's vanilla proof for a PoSt. Those have one list of openings, after a number and a node.
fn is_of_post(bytes: &[u8]) -> bool {
    bytes.get(40..48) == Some(&1u64.to_le_bytes()) && wire::from_bincode::<SectorProof>(bytes).is_ok()
}

fn incomplete_post(what: &str, content: &str) -> Error {
    Error::Input(format!(
        "the input {what} of a PoSt, without its randomness and type; write a JSON object with {content} in \
         \"vanilla_proofs\": [...], and with \"proof_kind\" (3 for Window, 4 for Winning), \"registered_proof\", \"miner_id\" \
         and \"randomness\" in base64"
    ))
}

/// What stands round an error. A column alone is little help in a line of many megabytes.
fn excerpt<'a>(text: &'a [u8], error: &serde_json::Error) -> Cow<'a, str> {
    let line = text.split(|&byte| byte == b'\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let at = error.column().min(line.len());
    String::from_utf8_lossy(line[at.saturating_sub(24)..line.len().min(at + 8)].trim_ascii())
}

/// serde's messages quote what they found, which can be of any length and have any characters.
fn one_line(message: &str) -> String {
    let short = match message.len() {
        ..=240 => message.to_owned(),
        length => {
            let (front, back) = (message.floor_char_boundary(120), message.floor_char_boundary(length - 100));
            format!("{}...{}", &message[..front], &message[back..])
        }
    };
    short.replace(char::is_control, " ")
}

#[derive(Deserialize)]
struct Keys {
    #[serde(rename = "Phase1Out")]
    wrapped: Option<Base64>,
    #[serde(rename = "SectorNum")]
    wrapped_sector: Option<Label>,
    /// Also a wrapper's `SectorSize`.
    sector_size: Option<Label>,

    comm_r: Option<Node>,
    comm_d: Option<Node>,
    replica_id: Option<Node>,
    seed: Option<Node>,
    ticket: Option<Node>,

    registered_proof: Option<Label>,
    vanilla_proofs: Option<Proofs>,

    /// A `ProveRequest` has the request under this key.
    submit: Option<Box<AnyCase<Keys>>>,
    proof_kind: Option<Label>,
    vanilla_proof: Option<Base64>,
    sector_number: Option<Label>,
    miner_id: Option<Label>,
    randomness: Option<Base64>,
    partition_index: Option<Label>,
    comm_r_old: Option<Base64>,
    comm_r_new: Option<Base64>,
    comm_d_new: Option<Base64>,

    /// A job of Curio's snark market has these.
    #[serde(rename = "SectorID")]
    market_sector: Option<MarketSector>,
    #[serde(rename = "PoRep")]
    market_porep: Option<Box<AnyCase<Keys>>>,
    #[serde(rename = "Snap")]
    market_snap: Option<MarketSnap>,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "PascalCase")]
enum MarketSector {
    Whole {
        miner: u64,
        number: u64,
    },
    /// Other files use that key for other things.
    Other(de::IgnoredAny),
}

#[derive(Deserialize)]
struct MarketSnap {
    #[serde(rename = "ProofType")]
    proof_type: u64,
    old_r: Node,
    new_r: Node,
    new_d: Node,
    #[serde(rename = "Proofs")]
    proofs: List<Base64, MAX_SECTORS>,
}

impl From<MarketSnap> for Document {
    fn from(snap: MarketSnap) -> Self {
        let [comm_r_old, comm_r_new, comm_d_new] = [snap.old_r, snap.new_r, snap.new_d].map(Vec::from);
        let (registered_proof, vanilla_proofs) = (snap.proof_type, decoded(snap.proofs));
        let request = SubmitRequest {
            proof_kind: 2,
            registered_proof,
            vanilla_proofs,
            comm_r_old,
            comm_r_new,
            comm_d_new,
            ..SubmitRequest::default()
        };
        Self::Request { request: Box::new(request), has_miner: false }
    }
}

impl Spelling for Keys {
    /// Go's structs have a `Ticket` or a `CommR` of other types, and a wrapper may carry them along.
    const EXACT: &[&str] = &["comm_r", "comm_d", "replica_id", "seed", "ticket"];
}

impl Keys {
    fn into_document(mut self) -> Result<Document, String> {
        let is_commit = matches!(self.vanilla_proofs, Some(Proofs::Sealed(_)));
        let forms = [
            ("submit", self.submit.is_some()),
            ("Phase1Out", self.wrapped.is_some()),
            ("proof_kind", self.proof_kind.is_some()),
            ("PoRep", self.market_porep.is_some()),
            ("Snap", self.market_snap.is_some()),
            ("a sealed sector's vanilla_proofs", is_commit),
        ];
        let mut found = forms.into_iter().filter(|&(_, is_there)| is_there);
        if let (Some((first, _)), Some((second, _))) = (found.next(), found.next()) {
            return Err(format!("has both {first} and {second}, which belong to different forms"));
        }
        if let Some(request) = self.submit {
            return request.0.into_document();
        }
        if let Some(snap) = self.market_snap {
            return Ok(snap.into());
        }
        if let Some(porep) = self.market_porep {
            let Document::Commit(commit) = porep.0.into_document()? else {
                return Err("has no C1 output in PoRep".to_owned());
            };
            let (miner, sector) = match self.market_sector {
                Some(MarketSector::Whole { miner, number }) => (Some(miner), Some(number)),
                _ => (None, None),
            };
            return Ok(Document::Market { commit, miner, sector });
        }
        if let Some(Base64(content)) = self.wrapped {
            let (sector, size) = (number("SectorNum", &self.wrapped_sector)?, number("SectorSize", &self.sector_size)?);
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
        let Some(label @ Label(kind)) = &self.proof_kind else {
            return Err("has no Phase1Out, no proof_kind and no vanilla_proofs of a sealed sector".to_owned());
        };
        let named = KIND_NAMES.iter().position(|name| name == kind).map(|number| number as i32);
        let bytes = |field: Option<Base64>| field.map_or_else(Vec::new, |Base64(bytes)| bytes);
        let request = SubmitRequest {
            proof_kind: named.or(label.whole()).ok_or_else(|| format!("has the unknown proof_kind {kind:?}"))?,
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

fn number<T: TryFrom<i128>>(key: &str, label: &Option<Label>) -> Result<Option<T>, String> {
    let bits = 8 * size_of::<T>();
    let wrong =
        |Label(text): &Label| format!("has {text:?} for {key}, which takes a whole number from 0 to 2^{bits} - 1");
    label.as_ref().map(|label| label.whole().ok_or_else(|| wrong(label))).transpose()
}

fn decoded(list: List<Base64, MAX_SECTORS>) -> Vec<Vec<u8>> {
    list.0.into_iter().map(|Base64(bytes)| bytes).collect()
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
