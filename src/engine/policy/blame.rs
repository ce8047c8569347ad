//! Whose fault a failed partition is, and when a card has failed too often.
//!
//! A partition that does not verify is synthesised and run once more. Its witness is examined first: if
//! that breaks a constraint, the input is at fault. Otherwise the unblinded sums tell, since they depend on
//! nothing but the witness and the parameters. The same wrong sums twice come from the parameters, and any
//! other outcome means that a card erred.

/// A partition is given up after this many failed runs.
const MAX_RUNS: usize = 4;
/// A fault adds this to a card's score, and a good partition takes one off.
const FAULT_SCORE: u32 = 4;
/// So three faults close together reach this, and one fault in six partitions never does.
const OUT_AT: u32 = 10;

/// The failed runs of one partition. `S` is a run's unblinded result.
#[derive(Clone, Debug)]
pub struct History<S> {
    runs: usize,
    last_device: Option<usize>,
    /// The wrong result that has not been explained yet, and its device.
    suspect: Option<(usize, S)>,
}

impl<S> Default for History<S> {
    fn default() -> Self {
        Self { runs: 0, last_device: None, suspect: None }
    }
}

/// What a wrong result shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// Nothing yet.
    Open,
    /// That this device erred.
    Device(usize),
    /// That the parameters are wrong.
    Parameters,
}

impl<S: PartialEq> History<S> {
    /// Whether the next run must examine the witness first.
    pub fn needs_examining(&self) -> bool {
        self.suspect.is_some()
    }

    /// The device that the next run should avoid, if another can take it.
    pub fn avoids(&self) -> Option<usize> {
        self.last_device
    }

    /// Whether the partition has had all its runs.
    pub fn exhausted(&self) -> bool {
        self.runs >= MAX_RUNS
    }

    /// Records a run that ended in the device's error.
    pub fn errored(&mut self, device: usize) {
        (self.runs, self.last_device) = (self.runs + 1, Some(device));
    }

    /// Records a result that does not verify. `proven` says that these parameters have given a good proof,
    /// so that on one device, a repeated result points to that device's copy of them.
    pub fn wrong(&mut self, device: usize, result: S, proven: bool) -> Blame {
        self.errored(device);
        let blame = match &self.suspect {
            None => Blame::Open,
            Some((earlier, same)) if *same == result && (*earlier != device || !proven) => Blame::Parameters,
            Some((earlier, _)) => Blame::Device(*earlier),
        };
        self.suspect = Some((device, result));
        blame
    }

    /// The device that a good run has now shown to have erred.
    pub fn exposed(self) -> Option<usize> {
        self.suspect.map(|(device, _)| device)
    }
}

/// One card's record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    score: u32,
    /// All its faults.
    pub faults: u64,
}

impl Health {
    pub fn in_service(self) -> bool {
        self.score < OUT_AT
    }

    pub fn fault(&mut self) {
        (self.score, self.faults) = (self.score.saturating_add(FAULT_SCORE), self.faults + 1);
    }

    pub fn success(&mut self) {
        if self.in_service() {
            self.score = self.score.saturating_sub(1);
        }
    }

    /// Puts the card back in service, one fault away from leaving it again.
    pub fn parole(&mut self) {
        self.score = self.score.min(OUT_AT - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(device: usize, result: char, proven: bool) -> Blame {
        let mut history = History::default();
        assert_eq!(history.wrong(0, 'x', proven), Blame::Open);
        assert!(history.needs_examining() && history.avoids() == Some(0));
        history.wrong(device, result, proven)
    }

    #[test]
    fn a_repeated_result_blames_the_parameters_and_a_changed_one_the_card() {
        assert_eq!(second(0, 'x', false), Blame::Parameters);
        assert_eq!(second(1, 'x', true), Blame::Parameters);
        assert_eq!(second(0, 'x', true), Blame::Device(0));
        assert_eq!(second(1, 'y', false), Blame::Device(0));
    }

    #[test]
    fn a_card_leaves_service_for_frequent_faults_but_not_for_rare_ones() {
        let after = |good_between: usize| {
            let mut health = Health::default();
            for _ in 0..50 {
                health.fault();
                (0..good_between).for_each(|_| health.success());
            }
            health.in_service()
        };
        assert_eq!([0, 1, 3, 5].map(after), [false, false, false, true]);
    }
}
