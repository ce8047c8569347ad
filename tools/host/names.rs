//! Circuits by name.

use std::fmt;
use std::str::FromStr;

use ringprover::filecoin::{Kind, SectorSize};
use ringprover::internal::short_name;

/// Such as `window-32g`. cuzk's name for that, `wpost-32g`, is understood too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CircuitId(pub Kind, pub SectorSize);

impl FromStr for CircuitId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.split_once('-').and_then(|(kind, size)| {
            let kind = if kind == "wpost" { Kind::Window } else { kind.parse().ok()? };
            Some(Self(kind, *SectorSize::ALL.iter().find(|&&known| short_name(known) == size)?))
        });
        id.ok_or_else(|| {
            format!("there is no circuit {text:.64}; write porep, snap, window or winning, and -2k, -8m, -512m, -32g or -64g")
        })
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.0, short_name(self.1))
    }
}
