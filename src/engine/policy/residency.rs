//! Which parameter sets stay loaded.

use std::cmp::Reverse;

use super::order::Rank;

/// A loaded set may finish this many jobs that came after one of equal priority which waits for its room.
pub const GROUP: u32 = 8;
/// The headroom is at most this part of the whole.
const HEADROOM_PART: u64 = 10;

/// The room kept for WinningPoSt's set until it is loaded. A small card spares only what that set needs.
fn headroom(whole: u64) -> u64 {
    (whole / 64).clamp(384 << 20, 1 << 30).min(whole / HEADROOM_PART)
}

/// By how much the whole must grow to give an ordinary set `bytes` more, since the headroom grows with it.
pub fn growth_for(bytes: u64) -> u64 {
    bytes.div_ceil(HEADROOM_PART - 1) * HEADROOM_PART
}

/// Bytes on the host and on each device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub host: u64,
    pub devices: Vec<u64>,
}

/// The host, or a device.
pub type Place = Option<usize>;

impl Room {
    pub fn at(&self, place: Place) -> u64 {
        place.map_or(self.host, |device| self.devices.get(device).copied().unwrap_or(0))
    }
}

/// What a set that holds memory is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// It is never evicted.
    Kept,
    /// It cannot be evicted yet.
    Fixed,
    /// No job needs it. The number orders its last use among the others'.
    Idle(u64),
    /// Its best job has this rank, and so many of its jobs have passed one that waited.
    Busy(Rank, u32),
}

/// A set that holds memory.
#[derive(Clone, Debug)]
pub struct Resident<'a> {
    pub id: u64,
    pub holds: &'a Room,
    pub usage: Use,
}

/// A set that asks for memory.
#[derive(Clone, Debug)]
pub struct Applicant<'a> {
    pub needs: &'a Room,
    /// Of its best job.
    pub rank: Rank,
    /// Whether it will never be evicted.
    pub kept: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admit,
    /// It fits once these have gone.
    Evict(Vec<u64>),
    /// It fits once others have had their turn.
    Wait,
    /// It can never fit in this place, which has so many bytes for it.
    Never(Place, u64),
}

/// The memory that a set may plan for, since a key can trade memory for streaming.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// What it should stay within.
    pub room: Room,
    /// The part of that for which no other set would have to leave.
    pub free: Room,
    /// What it can have at the very most.
    pub limit: Room,
}

fn held(residents: &[Resident], place: Place, only_kept: bool) -> u64 {
    residents.iter().filter(|r| !only_kept || r.usage == Use::Kept).map(|r| r.holds.at(place)).sum()
}

/// An ordinary set may count on evicting all that can be evicted. A `kept` one is urgent, and should evict nothing.
pub fn offer(kept: bool, residents: &[Resident], capacity: &Room) -> Offer {
    let each = |at: &dyn Fn(Place) -> u64| Room {
        host: at(None),
        devices: (0..capacity.devices.len()).map(|device| at(Some(device))).collect(),
    };
    let left = |place, only_kept| capacity.at(place).saturating_sub(held(residents, place, only_kept));
    let room = |place| match (kept, residents.iter().any(|resident| resident.usage == Use::Kept)) {
        (true, _) => left(place, false).max(headroom(capacity.at(place))).min(left(place, true)),
        (false, true) => left(place, true),
        (false, false) => capacity.at(place) - headroom(capacity.at(place)),
    };
    let free = |place| room(place).min(left(place, false).saturating_sub(left(place, true) - room(place)));
    Offer { room: each(&room), free: each(&free), limit: each(&|place| left(place, true)) }
}

/// Decides on one applicant. Idle sets go first, the least recently used before the others.
pub fn decide(applicant: &Applicant, residents: &[Resident], capacity: &Room) -> Verdict {
    let places = std::iter::once(None).chain((0..capacity.devices.len()).map(Some));
    let wants_headroom = !applicant.kept && residents.iter().all(|resident| resident.usage != Use::Kept);
    let mut short = Vec::new();
    for place in places.filter(|&place| applicant.needs.at(place) > 0) {
        let held = |only_kept| held(residents, place, only_kept);
        let (needed, whole) = (applicant.needs.at(place), capacity.at(place));
        let possible = whole.saturating_sub(held(true));
        if needed > possible {
            return Verdict::Never(place, possible);
        }
        let headroom = if wants_headroom { headroom(whole).min(possible - needed) } else { 0 };
        short.push((place, (held(false) + needed + headroom).saturating_sub(whole)));
    }

    let mut candidates: Vec<_> = (residents.iter())
        .filter_map(|resident| match resident.usage {
            Use::Idle(last_used) => Some((None, last_used, resident)),
            Use::Busy(rank, passed) if yields(rank, passed, applicant.rank) => Some((Some(Reverse(rank)), 0, resident)),
            _ => None,
        })
        .collect();
    candidates.sort_by_key(|&(rank, last_used, _)| (rank, last_used));
    let enough = |victims: &[&Resident]| {
        short.iter().all(|&(place, bytes)| victims.iter().map(|victim| victim.holds.at(place)).sum::<u64>() >= bytes)
    };
    let mut victims: Vec<_> = candidates.into_iter().map(|(.., resident)| resident).collect();
    if !enough(&victims) {
        return Verdict::Wait;
    }
    // Spare each that can be spared, beginning with the one that is wanted most.
    for at in (0..victims.len()).rev() {
        let spared = victims.remove(at);
        if !enough(&victims) {
            victims.insert(at, spared);
        }
    }
    if victims.is_empty() { Verdict::Admit } else { Verdict::Evict(victims.iter().map(|victim| victim.id).collect()) }
}

fn yields(resident: Rank, passed: u32, applicant: Rank) -> bool {
    applicant.priority() > resident.priority() || (applicant < resident && passed >= GROUP)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::policy::priority::Priority::{self, High, Low, Normal};

    fn on_card(bytes: u64) -> Room {
        Room { host: 1, devices: vec![bytes] }
    }

    /// On a card of 100 bytes, for a job that came tenth.
    fn verdict(needs: u64, priority: Priority, kept: bool, residents: &[(u64, Use)]) -> Verdict {
        let rooms: Vec<_> = residents.iter().map(|&(bytes, _)| on_card(bytes)).collect();
        let residents: Vec<_> =
            (0..).zip(&rooms).zip(residents).map(|((id, holds), &(_, usage))| Resident { id, holds, usage }).collect();
        let applicant = Applicant { needs: &on_card(needs), rank: Rank::new(priority, 10), kept };
        decide(&applicant, &residents, &Room { host: 1000, devices: vec![100] })
    }

    #[test]
    fn the_least_recently_used_idle_sets_go_and_no_more_than_must() {
        let idle = [(30, Use::Idle(5)), (2, Use::Idle(1)), (30, Use::Idle(3))];
        assert_eq!(verdict(20, Normal, false, &idle), Verdict::Admit);
        assert_eq!(verdict(50, Normal, false, &idle), Verdict::Evict(vec![2]));
        assert_eq!(verdict(95, Normal, false, &idle), Verdict::Evict(vec![1, 2, 0]));
        let mixed = [(40, Use::Busy(Rank::new(Low, 0), 0)), (40, Use::Idle(9))];
        assert_eq!(verdict(40, Normal, false, &mixed), Verdict::Evict(vec![1]));
    }

    #[test]
    fn room_is_left_for_the_kept_set_and_it_is_never_evicted() {
        assert_eq!(verdict(45, Normal, false, &[(50, Use::Idle(0))]), Verdict::Evict(vec![0]));
        assert_eq!(verdict(45, Normal, true, &[(50, Use::Idle(0))]), Verdict::Admit);
        assert_eq!(verdict(45, Normal, false, &[(50, Use::Idle(0)), (5, Use::Kept)]), Verdict::Admit);
        assert_eq!(verdict(96, High, false, &[(5, Use::Kept)]), Verdict::Never(Some(0), 95));
    }

    #[test]
    fn a_set_that_takes_all_it_is_offered_leaves_room_for_the_kept_one() {
        let offered = |kept, bytes, usage| {
            let residents = [Resident { id: 0, holds: &on_card(bytes), usage }];
            offer(kept, &residents, &Room { host: 1000, devices: vec![100] }).room.devices[0]
        };
        assert_eq!([offered(false, 50, Use::Idle(0)), offered(false, 4, Use::Kept)], [90, 96]);
        assert_eq!([offered(true, 90, Use::Idle(0)), offered(true, 50, Use::Idle(0))], [10, 50]);
        assert_eq!(verdict(10, High, true, &[(90, Use::Fixed)]), Verdict::Admit);
    }

    #[test]
    fn a_busy_set_yields_to_urgency_at_once_and_to_an_equal_after_its_group() {
        let against = |priority, serial, passed| {
            verdict(60, Normal, false, &[(60, Use::Busy(Rank::new(priority, serial), passed))])
        };
        assert_eq!(against(Low, 1, 0), Verdict::Evict(vec![0]));
        assert_eq!(against(Normal, 11, GROUP - 1), Verdict::Wait);
        assert_eq!(against(Normal, 11, GROUP), Verdict::Evict(vec![0]));
        assert_eq!(against(Normal, 9, GROUP), Verdict::Wait);
        assert_eq!(against(High, 11, GROUP), Verdict::Wait);
        assert_eq!(verdict(60, High, false, &[(60, Use::Fixed)]), Verdict::Wait);
    }
}
