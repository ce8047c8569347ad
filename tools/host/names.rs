//! Circuits by name.

use std::fmt;
use std::str::FromStr;

use ringprover::filecoin::{Kind, SectorSize};
use ringprover::internal::{cuzk_name, short_name};

/// Such as `window-32g`. cuzk's name for that, `wpost-32g`, is understood too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CircuitId(pub Kind, pub SectorSize);

impl CircuitId {
    pub fn for_cuzk(self) -> String {
        cuzk_name(self.0, self.1)
    }
}

impl FromStr for CircuitId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = Kind::ALL.iter().flat_map(|&kind| SectorSize::ALL.iter().map(move |&size| Self(kind, size)));
        all.find(|id| text == id.to_string() || text == id.for_cuzk()).ok_or_else(|| {
            format!("there is no circuit {text:.64}; write porep, snap, window or winning, and -2k, -8m, -512m, -32g or -64g")
        })
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.0, short_name(self.1))
    }
}
