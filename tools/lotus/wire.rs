//! Values as Lotus writes them in JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SectorId {
    pub miner: u64,
    pub number: u64,
}

#[derive(Deserialize)]
pub struct SectorRef {
    #[serde(rename = "ID")]
    pub id: SectorId,
    /// Always a seal's type.
    #[serde(rename = "ProofType")]
    pub proof_type: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CallId {
    #[serde(rename = "Sector")]
    pub sector: SectorId,
    #[serde(rename = "ID")]
    pub id: Uuid,
}

/// Go's `[]byte`: base64, or `null` for none.
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        BASE64_STANDARD
            .decode(Option::<String>::deserialize(from)?.unwrap_or_default())
            .map(Self)
            .map_err(Error::custom)
    }
}

/// The 32 bytes in a CID.
pub struct Commitment(pub Vec<u8>);

impl<'de> Deserialize<'de> for Commitment {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Link {
            #[serde(rename = "/")]
            cid: String,
        }
        let cid: cid::Cid = Link::deserialize(from)?.cid.parse().map_err(Error::custom)?;
        Ok(Self(cid.hash().digest().to_vec()))
    }
}

pub fn new_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid()
}
