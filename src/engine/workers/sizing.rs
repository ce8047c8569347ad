//! The memory that a set takes on the host and on each card, given what it is offered.

use crate::backend::contract::{Footprint, KeySource, Share};
use crate::engine::key_cache::keys::Warm;
use crate::engine::key_cache::set::{Need, Set, SetId};
use crate::engine::policy::plan::RingPlan;
use crate::engine::policy::residency::Room;
use crate::engine::shared::Shared;
use crate::error::{Error, Result};

pub struct Sizing {
    pub need: Need,
    pub rings: Vec<RingPlan>,
    /// For each device, the room that its key is planned for, and what that key takes.
    pub rooms: Vec<u64>,
    pub footprints: Vec<Footprint>,
    pub share: Share,
}

impl Sizing {
    /// For the devices that the set fits. If it fits none, the keeper says so.
    pub fn new(shared: &Shared, id: SetId, source: KeySource, slot_bytes: u64, is_single_span: bool) -> Result<Self> {
        // A card that another process has crowded may have been left since.
        for (index, device) in shared.devices.iter().enumerate() {
            if shared.step(|state| state.sets.room(index)) < device.backend.info().budget_bytes
                && let Ok(room) = device.backend.room()
            {
                shared.change(|state| state.sets.set_room(index, room));
            }
        }
        let spare = (shared.limits)().default_budget().saturating_add(source.circuit.heap_bytes());
        shared.change(|state| state.sets.set_spare_memory(spare));
        let (mut devices, offer) =
            shared.step(|state| (state.devices.in_service().collect::<Vec<_>>(), state.sets.offer(id)));
        let (is_urgent, is_kept, warm) = shared.step(|state| {
            let Set { wanted, warm, rings, .. } = &state.sets[id];
            let ring_bytes: u64 = rings.iter().map(|ring| ring.bytes).sum();
            (wanted.is_urgent, wanted.kept, warm.as_ref().map(|warm| (warm.share, ring_bytes)))
        });
        if devices.is_empty() {
            return Err(Error::Device(
                "every card is out of service after repeated faults; check them with nvidia-smi".to_owned(),
            ));
        }
        let all = &shared.devices;
        let plan = |device: usize| {
            let within = |room| (room, all[device].backend.footprint(&KeySource { room, ..source }));
            let beside_others = is_urgent.then(|| within(offer.free.devices[device]));
            beside_others
                .filter(|(room, key)| key.device_bytes <= *room)
                .unwrap_or_else(|| within(offer.room.devices[device]))
        };
        let (rooms, footprints): (Vec<_>, Vec<_>) = (0..all.len()).map(plan).unzip();
        let fits = |&device: &usize| footprints[device].device_bytes <= offer.limit.devices[device];
        if devices.iter().any(fits) {
            for device in devices.extract_if(.., |device| !fits(device)) {
                let (name, needed) = (source.parameters.path().display(), footprints[device].device_bytes);
                log::warn!(
                    "{} is too small for {name}, which needs {needed} bytes there; the others prove it",
                    all[device].backend.info()
                );
            }
        }
        let chosen = || devices.iter().map(|&device| footprints[device]);

        let own = source.circuit.heap_bytes() + chosen().map(|footprint| footprint.host_bytes).sum::<u64>();
        let rings = shared.plan.rings(slot_bytes, !is_single_span, offer.limit.host.saturating_sub(own));
        let ring_bytes = slot_bytes * rings.iter().map(|ring| (ring.ordinary + ring.kept) as u64).sum::<u64>();
        let own = own + warm.map_or(ring_bytes, |(_, ring_bytes)| ring_bytes);
        let streamed_bytes = chosen().map(|footprint| footprint.streamed_bytes).max().unwrap_or(0);
        // A set that takes turns with another keeps all its points, if the host has room without anyone's leaving.
        let takes_turns =
            warm.is_some() || devices.iter().any(|&it| footprints[it].device_bytes > offer.free.devices[it]);
        let point_bytes = chosen().map(|footprint| footprint.point_bytes).max().unwrap_or(0);
        let (earlier, free) = (warm.map(|(share, _)| share), offer.free.host.saturating_sub(own));
        let host_bytes = match earlier {
            _ if takes_turns && !is_kept && (1..=free).contains(&point_bytes) => point_bytes,
            Some(earlier) => streamed_bytes.min(free).max(earlier.host_bytes),
            None => streamed_bytes.min(offer.room.host.saturating_sub(own)),
        };

        let on = |device| if devices.contains(&device) { footprints[device].device_bytes } else { 0 };
        let room = Room { host: own + host_bytes, devices: (0..all.len()).map(on).collect() };
        let share = earlier
            .map_or_else(|| Share::new(streamed_bytes, host_bytes), |it| Share { streamed_bytes, host_bytes, ..it });
        Ok(Self { need: Need { room, devices, limit: offer.limit }, rings, rooms, footprints, share })
    }

    /// Looks again just before the points are read, since the wait for room may have been long. What the system no longer
    /// has to spare is streamed from the files.
    pub fn spare_the_host(&mut self, shared: &Shared, id: SetId) {
        let copied = |warm: &Warm| if warm.points.is_empty() { 0 } else { warm.share.host_bytes };
        let held = shared.step(|state| state.sets[id].warm.as_ref().map_or(0, copied));
        self.share.is_kept = held > 0;
        let own: u64 = self.need.devices.iter().map(|&device| self.footprints[device].host_bytes).sum();
        let lacking = self
            .share
            .host_bytes
            .saturating_sub((shared.limits)().default_budget().saturating_sub(own).saturating_add(held));
        self.share.host_bytes -= lacking;
        self.need.room.host -= lacking;
        shared.change(|state| state.sets[id].forgo(lacking));
    }
}
