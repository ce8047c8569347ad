//! Whose fault a failed partition is, and when a card has failed too often.
//!
//! A partition that does not verify is synthesised and run once more. Its witness is examined first: if
//! that breaks a constraint, the input is at fault. Otherwise the unblinded sums tell, since they depend on
//! nothing but the witness and the parameters. Sums that differ from run to run come from a card. The same
//! wrong sums come from the points, whose sources are then tried in turn: the copy that was loaded, the
//! derived key, and the parameter file. A caller's circuit may draw a new witness each time, and then the sums tell nothing.

/// A partition is given up after this many failed runs.
const MAX_RUNS: usize = 4;
/// A fault adds this to a card's score, and a good partition takes one off.
const FAULT_SCORE: u32 = 4;
/// So three faults close together reach this, and one fault in six partitions never does.
const OUT_AT: u32 = 10;

/// The failed runs of one partition. `S` is a run's unblinded result.
#[derive(Clone, Debug, smart_default::SmartDefault)]
pub struct History<S> {
    runs: usize,
    last_device: Option<usize>,
    /// The wrong result that has not been explained yet, and its device.
    suspect: Option<(usize, S)>,
    /// What the next result will tell about.
    on_trial: Option<Reload>,
    /// A fingerprint of the last run's witness, and whether any two have differed.
    witness: Option<(u64, bool)>,
}

/// A new load of a set, which replaces one source of its points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reload {
    /// From the same files.
    Again,
    WithoutDerivedKey,
}

/// What a result shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// Nothing yet.
    Open,
    /// That this device erred.
    Device(usize),
    /// That some points are wrong, and this load will tell which.
    Points(Reload),
    DerivedKey,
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

    /// Notes the witness of the run that has ended, before its result.
    pub fn saw(&mut self, fingerprint: u64) {
        let is_new = self.witness.is_some_and(|(last, _)| last != fingerprint);
        if is_new {
            (self.suspect, self.on_trial) = (None, None);
        }
        self.witness = Some((fingerprint, is_new || self.has_varied()));
    }

    /// Whether its runs have had different witnesses.
    pub fn has_varied(&self) -> bool {
        self.witness.is_some_and(|(_, has_varied)| has_varied)
    }

    /// Records a run that ended in the device's error.
    pub fn errored(&mut self, device: usize) {
        (self.runs, self.last_device) = (self.runs + 1, Some(device));
    }

    /// Records a result that does not verify. `untried` is the load that could still explain a repeated one.
    pub fn wrong(&mut self, device: usize, result: S, untried: Option<Reload>) -> Blame {
        self.errored(device);
        let blame = match (&self.suspect, self.on_trial.take()) {
            (Some((_, same)), _) if *same == result => untried.map_or(Blame::Parameters, Blame::Points),
            (None, _) | (_, Some(Reload::WithoutDerivedKey)) => Blame::Open,
            (Some((earlier, _)), _) => Blame::Device(*earlier),
        };
        if let Blame::Points(reload) = blame {
            (self.runs, self.on_trial) = (1, Some(reload));
        }
        self.suspect = Some((device, result));
        blame
    }

    /// Whether a load was made for this partition's sake.
    pub fn is_on_trial(&self) -> bool {
        self.on_trial.is_some()
    }

    /// What a good run has now shown.
    pub fn exposed(self) -> Blame {
        match self.on_trial {
            Some(Reload::WithoutDerivedKey) => Blame::DerivedKey,
            _ => self.suspect.map_or(Blame::Open, |(device, _)| Blame::Device(device)),
        }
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

    /// The blame for the last of some wrong results on device 0, and for a good one after it.
    fn after(results: &str) -> [Blame; 2] {
        let (mut history, mut blame) = (History::default(), Blame::Open);
        let mut untried = vec![Reload::WithoutDerivedKey, Reload::Again];
        for result in results.chars() {
            assert!(!history.exhausted());
            blame = history.wrong(0, result, untried.last().copied());
            untried.pop_if(|reload| blame == Blame::Points(*reload));
            assert!(history.needs_examining() && history.avoids() == Some(0));
        }
        [blame, history.exposed()]
    }

    #[test]
    fn a_changed_result_blames_the_card_and_a_repeated_one_each_source_of_points_in_turn() {
        assert_eq!(after("x"), [Blame::Open, Blame::Device(0)]);
        assert_eq!(after("xy"), [Blame::Device(0); 2]);
        assert_eq!(after("xx"), [Blame::Points(Reload::Again), Blame::Device(0)]);
        assert_eq!(after("xxx"), [Blame::Points(Reload::WithoutDerivedKey), Blame::DerivedKey]);
        assert_eq!(
            [after("xxxx")[0], after("xxxy")[0], after("xxxyy")[0]],
            [Blame::Parameters, Blame::Open, Blame::Parameters]
        );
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
