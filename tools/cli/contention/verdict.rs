//! From samples to their cause.

use ringprover::internal::probe::{Effect, Neighbour, TrialFigures};

/// One case's samples, one from each round.
#[derive(Default)]
pub struct Series {
    pub kind: Option<Neighbour>,
    pub governor: bool,
    /// Of the neighbours' CPUs and of their memory, unless they are on all nodes.
    pub nodes: Option<[u32; 2]>,
    pub seconds: Vec<f64>,
    pub uploads: Vec<f64>,
    pub idle: Vec<f64>,
    /// A neighbour's work in a second, without the engine and beside it.
    pub alone: Vec<f64>,
    pub beside: Vec<f64>,
}

impl Series {
    pub fn new(kind: Option<Neighbour>, governor: bool, nodes: Option<[u32; 2]>) -> Self {
        Self { kind, governor, nodes, ..Self::default() }
    }

    pub fn add(&mut self, figures: TrialFigures, neighbour_rate: Option<f64>) {
        self.seconds.push(figures.seconds_per_partition);
        self.uploads.push(figures.upload_seconds);
        self.idle.push(figures.gpu_idle);
        self.beside.extend(neighbour_rate);
    }

    /// For each round, how many times as long the neighbours' work took beside the engine.
    fn suffered(&self) -> Vec<f64> {
        self.alone.iter().zip(&self.beside).map(|(alone, beside)| alone / beside).collect()
    }
}

/// Ratios of time. Those of memory are for the kind of neighbour that is worse.
pub struct Verdict {
    pub cores: Effect,
    /// Beyond that of the cores.
    pub memory: Effect,
    pub neighbour: Effect,
    /// Beyond what neighbours that only compute lose.
    pub neighbour_memory: Effect,
}

/// The series are quiet, computing, streaming and chasing.
pub fn judge([quiet, compute, stream, chase]: &[Series; 4]) -> Verdict {
    let worse = |effect: &dyn Fn(&Series) -> Effect| {
        let order = |effect: &Effect| (effect.is_slower(), effect.is_unclear(), effect.ratio);
        let [stream, chase] = [stream, chase].map(effect);
        if order(&stream) > order(&chase) { stream } else { chase }
    };
    Verdict {
        cores: Effect::of(&compute.seconds, &quiet.seconds),
        memory: worse(&|series| Effect::of(&series.seconds, &compute.seconds)),
        neighbour: worse(&|series| Effect::of(&series.alone, &series.beside)),
        neighbour_memory: worse(&|series| Effect::of(&series.suffered(), &compute.suffered())),
    }
}

impl Verdict {
    pub fn sentence(&self) -> String {
        let (cores, memory) = (self.cores.ratio, self.memory.ratio);
        let of_cores = match self.cores {
            effect if effect.is_slower() => format!("Busy cores make proofs take {cores:.2} times as long"),
            effect if effect.is_unclear() => "The samples are too noisy to judge the cores".to_owned(),
            _ => "Busy cores have no measurable effect on proofs".to_owned(),
        };
        let of_memory = match self.memory {
            effect if effect.is_slower() => {
                format!("memory traffic makes them take a further {memory:.2} times as long")
            }
            effect if effect.is_unclear() => "memory cannot be judged in this noise: measure for longer".to_owned(),
            _ => "memory traffic has no measurable effect beyond that".to_owned(),
        };
        format!("{of_cores}, and {of_memory}.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Six rounds on a machine that drifts, with these factors and a noise of this size.
    fn made_up(cores: f64, memory: [f64; 2], noise: f64) -> Verdict {
        const WOBBLE: [f64; 7] = [0.9, -0.7, 0.2, -1.0, 0.6, 0.1, -0.3];
        let factors = [1.0, cores, cores * memory[0], cores * memory[1]];
        judge(&std::array::from_fn(|case| {
            let time = |round: usize| {
                (1.0 + 0.2 * round as f64) * factors[case] * (1.0 + noise * WOBBLE[(round + 3 * case) % 7])
            };
            let seconds: Vec<_> = (0..6).map(time).collect();
            Series { alone: vec![factors[case]; 6], beside: vec![1.0; 6], seconds, ..Series::default() }
        }))
    }

    #[test]
    fn each_cause_is_named_and_no_other() {
        let blamed =
            |verdict: Verdict| ["Busy cores make", "a further"].map(|words| verdict.sentence().contains(words));
        assert_eq!(blamed(made_up(2.0, [1.0, 1.0], 0.02)), [true, false]);
        assert_eq!(blamed(made_up(1.0, [1.3, 1.0], 0.02)), [false, true]);
        assert_eq!(blamed(made_up(1.5, [1.0, 1.2], 0.02)), [true, true]);
        assert_eq!(made_up(1.01, [1.02, 1.0], 0.0).sentence().matches("no measurable effect").count(), 2);
    }

    #[test]
    fn noise_is_called_noise() {
        let sentence = made_up(1.0, [1.0, 1.0], 0.4).sentence();
        assert!(sentence.contains("too noisy") && sentence.contains("cannot be judged"), "{sentence}");
    }

    #[test]
    fn the_ratios_of_memory_leave_out_the_cores() {
        let Verdict { cores, memory, neighbour, neighbour_memory } = made_up(2.0, [1.1, 1.5], 0.0);
        let hundredths = [cores, memory, neighbour, neighbour_memory].map(|effect| (100.0 * effect.ratio).round());
        assert_eq!(hundredths, [200.0, 150.0, 300.0, 150.0]);
    }
}
