//! How long a sleeping thread takes to get a slot or the interlock that another lets go.

use std::sync::Arc;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use crossbeam::channel::bounded;
use ringprover::internal::probe::{Bell, Claim, Interlock, Ring, pin};

use crate::Machine;
use crate::sheet::Sheet;

/// Long enough for the taker to have gone to sleep.
const HOLD: Duration = Duration::from_millis(1);

pub fn run(machine: &Machine, time: Duration) -> Sheet {
    let mut sheet = Sheet::new("From letting go until a sleeping thread has it", &["microseconds"]);
    let (near, far) = (machine.nodes[0].cpus(), machine.nodes.get(1).map(|node| node.cpus()[0]));
    let takers = [("the same CPU", Some(near[0])), ("another CPU", near.get(1).copied()), ("another node", far)];
    let takers: Vec<_> = takers.into_iter().filter_map(|(name, cpu)| Some((name, cpu?))).collect();
    let time = time / (2 * takers.len() as u32);
    for (name, taker) in takers {
        let (bell, interlock) = (Arc::<Bell>::default(), Interlock::default());
        let ring = Ring::new((), 1, 0, bell.clone());
        let slot = || bell.until(|| ring.reserve(false, 1)).pop().and_then(|writer| writer.commit());
        let turn = || interlock.acquire(Claim { priority: 0, key: 0 });
        for (what, delays) in
            [("ring slot", delays([near[0], taker], time, slot)), ("interlock", delays([near[0], taker], time, turn))]
        {
            delays.into_iter().for_each(|delay| sheet.add(&format!("{what}, to {name}"), &[1e6 * delay.as_secs_f64()]));
        }
    }
    sheet
}

/// One thread holds what `take` gives while another waits for it, over and over.
fn delays<T>([giver, taker]: [usize; 2], time: Duration, take: impl Fn() -> T + Sync) -> Vec<Duration> {
    let ((held, holding), (took, taken), take) = (bounded(1), bounded(1), &take);
    scope(|scope| {
        scope.spawn(move || {
            let _ = pin(&[taker]);
            for () in holding {
                let thing = take();
                let now = Instant::now();
                drop(thing);
                took.send(now).expect("the giver waits for this");
            }
        });
        let giving = scope.spawn(move || {
            let (_, start) = (pin(&[giver]), Instant::now());
            let delay = || {
                let thing = take();
                held.send(()).ok()?;
                sleep(HOLD);
                let released = Instant::now();
                drop(thing);
                Some(taken.recv().ok()? - released)
            };
            std::iter::from_fn(delay).take_while(|_| start.elapsed() < time).collect()
        });
        giving.join().expect("the giver does not panic")
    })
}
