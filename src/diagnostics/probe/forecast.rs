//! What each of Filecoin's circuits would take on a device, by the engine's own planners.

use serde::Serialize;

use super::files::DerivedKeys;
use crate::backend::contract::{DeviceInfo, Footprint, KeySizes};
use crate::config::Config;
use crate::engine::policy::plan::ThreadPlan;
use crate::engine::policy::residency::{Room, offer};
use crate::filecoin::kind::CircuitId;
use crate::filecoin::sizes::{partitions, sizes};
use crate::filecoin::{self, Kind};

/// Tells what a key of some sizes takes within some room on a device.
pub type Planner<'a> = &'a dyn Fn(&KeySizes, u64) -> Footprint;

/// One circuit, loaded alone but for the room that is kept for WinningPoSt.
#[derive(Debug, Serialize)]
pub struct Forecast {
    /// Such as `porep-32g`, as cuzk's protocol spells it.
    pub circuit: String,
    /// Whether it can be proved at all.
    pub fits: bool,
    pub vram_bytes: u64,
    /// For full speed, without the queue.
    pub host_bytes: u64,
    /// The part of that which the cap on memory has no room for, and which would be read from disk each time.
    pub unloaded_bytes: u64,
    /// With the largest witness, and without small tables. A PoSt is counted by the partition.
    pub uploaded_bytes_per_proof: u64,
    pub derived_key: bool,
    /// Whether its parameter file is there.
    pub present: bool,
}

/// The circuits of real sectors, and any other whose file is there, on a device that is one of so many.
pub fn forecasts(config: &Config, plan: &ThreadPlan, device: (&DeviceInfo, usize), planner: Planner) -> Vec<Forecast> {
    let derived = DerivedKeys::in_cache(config);
    let shown =
        |id| Some(forecast(config, plan, (device, planner), id, &derived)).filter(|it| it.present || id.1.is_real());
    CircuitId::all().filter_map(shown).collect()
}

fn forecast(
    config: &Config,
    plan: &ThreadPlan,
    ((device, devices), planner): ((&DeviceInfo, usize), Planner),
    id @ CircuitId(kind, size): CircuitId,
    derived: &DerivedKeys,
) -> Forecast {
    let (circuit, compiled_bytes) = sizes(kind, size);
    let layout = filecoin::layout(kind, size, circuit.shape);
    let slot = 8 * layout.words() as u64;
    let offered =
        offer(kind == Kind::Winning, &[], &Room { host: plan.set_bytes(), devices: vec![device.budget_bytes] });
    let key = planner(&KeySizes { circuit, layout, lanes: plan.lanes(slot) }, offered.room.devices[0]);

    let own = compiled_bytes + key.host_bytes * devices as u64;
    let rings = plan.rings(slot, true, offered.limit.host.saturating_sub(own));
    let own = own + slot * rings.iter().map(|ring| (ring.ordinary + ring.kept) as u64).sum::<u64>();
    let partitions = partitions(kind, size) as u64;
    let each = if key.device_bytes > 0 { slot + key.streamed_each_time + key.vector_bytes } else { 0 };
    let sweeps = partitions.div_ceil(key.batch as u64) * (key.streamed_bytes - key.streamed_each_time);
    let source = filecoin::circuit(kind, size, &config.parameter_dir);
    Forecast {
        circuit: id.for_cuzk(),
        fits: key.device_bytes <= offered.limit.devices[0] && own <= offered.limit.host,
        vram_bytes: key.device_bytes,
        host_bytes: own + key.streamed_bytes,
        unloaded_bytes: key.streamed_bytes.saturating_sub(offered.room.host.saturating_sub(own)),
        uploaded_bytes_per_proof: partitions * each + sweeps,
        derived_key: derived.has(&*source),
        present: source.parameters().exists(),
    }
}
