//! Model checks of the ring, the bell and the interlock, under every interleaving that loom can make.
//!
//! Their source files are compiled here against this file's `locks` module.

#[path = "../src/engine/sync/bell.rs"]
mod bell;
#[path = "../src/engine/sync/interlock.rs"]
mod interlock;
#[path = "../src/engine/sync/ring.rs"]
mod ring;

mod locks {
    pub use loom::sync::{Arc, Condvar, MutexGuard};

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    pub fn wait<'a, T>(
        condvar: &Condvar,
        guard: MutexGuard<'a, T>,
        _: Option<std::time::Instant>,
    ) -> MutexGuard<'a, T> {
        condvar.wait(guard).unwrap()
    }
}

use loom::cell::UnsafeCell;
use loom::thread;

use self::bell::Bell;
use self::interlock::{Claim, Interlock};
use self::locks::{Arc, Mutex};
use self::ring::{Ring, Writer};

fn model(check: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(check);
}

/// Stands for memory. loom fails the test if two uses of it are not ordered by the code under test.
#[derive(Default)]
struct Exclusive(UnsafeCell<()>);

impl Exclusive {
    fn write(&self) {
        self.0.with_mut(|_| ());
    }
}

/// Slots of two pieces each.
type Memory = Vec<[Exclusive; 2]>;

fn ring(ordinary: usize, kept: usize) -> (Arc<Ring<Memory>>, Arc<Bell>) {
    let bell = Arc::new(Bell::default());
    let memory = (0..ordinary + kept).map(|_| Default::default()).collect();
    (Arc::new(Ring::new(memory, ordinary, kept, bell.clone())), bell)
}

/// Writes a piece, and reads the slot if that was the last. Counts the readers.
fn fill(writer: Writer<Memory>, piece: usize) -> usize {
    let (memory, slot) = writer.slot();
    memory[slot][piece].write();
    let Some(filled) = writer.commit() else { return 0 };
    let (memory, slot) = filled.slot();
    memory[slot].iter().for_each(Exclusive::write);
    1
}

fn fill_all(writers: Vec<Writer<Memory>>) -> usize {
    writers.into_iter().enumerate().map(|(piece, writer)| fill(writer, piece)).sum()
}

#[test]
fn one_reader_sees_every_piece_before_the_slot_is_used_again() {
    model(|| {
        let (ring, bell) = ring(1, 0);
        let writers = ring.reserve(false, 2).unwrap().into_iter().enumerate();
        let threads: Vec<_> = writers.map(|(piece, writer)| thread::spawn(move || fill(writer, piece))).collect();
        assert_eq!(fill_all(bell.until(|| ring.reserve(false, 2))), 1);
        assert_eq!(threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>(), 1);
        assert_eq!(ring.occupancy(), (1, 1));
    });
}

#[test]
fn an_abandoned_slot_comes_back_unread() {
    model(|| {
        let (ring, bell) = ring(1, 0);
        let mut writers = ring.reserve(false, 2).unwrap();
        let (second, first) = (writers.pop().unwrap(), writers.pop().unwrap());
        let (writing, leaving) = (thread::spawn(move || fill(first, 0)), thread::spawn(move || drop(second)));
        assert_eq!(fill_all(bell.until(|| ring.reserve(false, 2))), 1);
        assert_eq!(writing.join().unwrap(), 0);
        leaving.join().unwrap();
        assert_eq!(ring.occupancy(), (1, 1));
    });
}

#[test]
fn ordinary_work_never_takes_the_kept_slot() {
    model(|| {
        let (ring, bell) = ring(1, 1);
        let threads = [(); 2].map(|()| {
            let (ring, bell) = (ring.clone(), bell.clone());
            thread::spawn(move || fill_all(bell.until(|| ring.reserve(false, 2))))
        });
        assert_eq!(fill_all(ring.reserve(true, 2).expect("a slot is kept")), 1);
        threads.into_iter().for_each(|thread| assert_eq!(thread.join().unwrap(), 1));
        assert_eq!(ring.occupancy(), (2, 2));
    });
}

#[derive(Default)]
struct Card {
    interlock: Interlock,
    kernels: Exclusive,
    /// The claim of each phase that ran.
    log: Mutex<Vec<Claim>>,
}

impl Card {
    fn phase(&self, claim: Claim) {
        self.kernels.write();
        self.log.lock().push(claim);
    }
}

/// Two phases for each claim, with a pause between them.
fn start(card: &Arc<Card>, priority: u8, key: u64) -> thread::JoinHandle<()> {
    let (card, claim) = (card.clone(), Claim { priority, key });
    thread::spawn(move || {
        let mut turn = card.interlock.acquire(claim);
        card.phase(turn.claim());
        turn.offer();
        card.phase(turn.claim());
    })
}

#[test]
fn only_a_higher_priority_of_another_key_runs_inside_a_pause() {
    for claims in [[(0, 7), (1, 8), (2, 7)], [(0, 7), (0, 8), (1, 9)], [(0, 7), (1, 8), (2, 9)]] {
        model(move || {
            let card = Arc::new(Card::default());
            claims.map(|(priority, key)| start(&card, priority, key)).into_iter().for_each(|t| t.join().unwrap());
            let mut paused: Vec<(u8, u64)> = Vec::new();
            for Claim { priority, key } in card.log.lock().iter().copied() {
                if paused.extract_if(.., |it| *it == (priority, key)).count() == 0 {
                    assert!(paused.iter().all(|under| under.0 < priority && under.1 != key));
                    paused.push((priority, key));
                }
            }
            assert!(paused.is_empty());
        });
    }
}

#[test]
fn a_partition_that_holds_up_an_urgent_one_is_not_paused_for_a_lesser() {
    model(|| {
        let card = Arc::new(Card::default());
        let mut turn = card.interlock.acquire(Claim { priority: 0, key: 7 });
        let urgent = start(&card, 2, 7);
        let (holds_up, lesser) = (card.interlock.waiting() == 1, start(&card, 1, 8));
        assert!(!(turn.offer() && holds_up));
        drop(turn);
        [urgent, lesser].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_waiting_urgent_partition_gets_the_next_pause() {
    model(|| {
        let card = Arc::new(Card::default());
        let mut turn = card.interlock.acquire(Claim { priority: 0, key: 7 });
        let urgent = start(&card, 1, 8);
        let waiting = card.interlock.waiting();
        assert!(turn.offer() || waiting == 0);
        assert!(card.log.lock().len() >= 2 * waiting);
        drop(turn);
        urgent.join().unwrap();
    });
}
