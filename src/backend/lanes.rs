//! A key's room for witnesses, of which each staged one holds a part.

use crossbeam::channel::{Receiver, Sender, unbounded};
use scopeguard::{ScopeGuard, guard};

/// A lane, which is free again when this is dropped.
pub type Lent<T> = ScopeGuard<T, Box<dyn FnOnce(T) + Send>>;

pub struct Lanes<T>(Sender<T>, Receiver<T>);

impl<T: Send + 'static> Lanes<T> {
    pub fn new(lanes: Vec<T>) -> Self {
        let (back, free) = unbounded();
        lanes.into_iter().for_each(|lane| _ = back.send(lane));
        Self(back, free)
    }

    /// Waits for a free one.
    pub fn take(&self) -> Lent<T> {
        let back = self.0.clone();
        guard(self.1.recv().expect("this holds a sender"), Box::new(move |lane| _ = back.send(lane)))
    }

    #[cfg(feature = "cuda")]
    pub fn any_is_free(&self) -> bool {
        !self.1.is_empty()
    }
}
