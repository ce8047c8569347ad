//! Whether a parameter file was made for a circuit.

use super::params::{ParamFile, Query};
use crate::circuit::compiled::{A, B, Compiled};
use crate::error::{Error, Result};

/// The number of points that the circuit needs in each list, in the order of [`Query::ALL`].
pub fn list_lengths(circuit: &Compiled) -> [usize; 5] {
    let [a, b] = [A, B].map(|matrix| circuit.density(matrix).iter().map(|word| word.count_ones() as usize).sum());
    [circuit.shape.domain() - 1, circuit.shape.aux, a, b, b]
}

/// Checks the length of each of the file's lists.
pub fn fit(parameters: &ParamFile, circuit: &Compiled) -> Result<()> {
    let lists = Query::ALL.into_iter().zip(list_lengths(circuit));
    std::iter::once(("ic", parameters.vk.ic.len(), circuit.shape.inputs))
        .chain(lists.map(|(query, needed)| (query.name(), parameters.count(query), needed)))
        .find(|(_, found, needed)| found != needed)
        .map_or(Ok(()), |(name, found, needed)| {
            Err(Error::Parameters {
                path: parameters.path().to_owned(),
                problem: format!(
                    "it was made for another circuit: its {name} list has {found} points, and this circuit needs {needed}; use this circuit's file"
                ),
            })
        })
}
