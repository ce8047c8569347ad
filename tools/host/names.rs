//! The protocol's names for kinds and circuits.

use std::fmt;
use std::str::FromStr;

use ringprover::filecoin::{Kind, SectorSize};
use ringprover::internal::short_name;

/// Each kind's name in a status, and in a circuit's id.
const KINDS: [(Kind, &str, &str); 4] = [
    (Kind::PoRep, "porep-c2", "porep"),
    (Kind::Snap, "snap-update", "snap"),
    (Kind::Window, "window-post", "wpost"),
    (Kind::Winning, "winning-post", "winning"),
];

/// A kind's name in a status.
pub fn status_name(kind: Kind) -> &'static str {
    KINDS.iter().find(|row| row.0 == kind).map_or(kind.name(), |row| row.1)
}

/// Such as `wpost-32g`. The engine's own name, `window-32g`, is understood too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CircuitId(pub Kind, pub SectorSize);

impl FromStr for CircuitId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.split_once('-').and_then(|(kind, size)| {
            let kind = KINDS.iter().find(|row| row.2 == kind).map(|row| row.0).or_else(|| kind.parse().ok())?;
            Some(Self(kind, *SectorSize::ALL.iter().find(|&&known| short_name(known) == size)?))
        });
        id.ok_or_else(|| {
            format!(
                "there is no circuit {text:.64}; write porep, snap, wpost or winning, and -2k, -8m, -512m, -32g or -64g"
            )
        })
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let kind = KINDS.iter().find(|row| row.0 == self.0).map_or(self.0.name(), |row| row.2);
        write!(out, "{kind}-{}", short_name(self.1))
    }
}
