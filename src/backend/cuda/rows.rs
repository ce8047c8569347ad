//! Matrices A and B on the card. Since c is a times b, C is only a shortcut to some values of A.

use super::driver::{Buffer, DevicePtr, Grid, Stream, narrow};
use super::kernels::curve::words;
use super::kernels::{self, Block, Instance, Pair, Scale, Values, Witness};
use super::plan::shapes::{LONG_ROW, ROW_THREADS};
use crate::backend::fault::Result;
use crate::r1cs::compiled::{self, A, B, C, Compiled};

/// One matrix of one block.
struct Part {
    block: Block,
    rows: usize,
    long_rows: DevicePtr<u32>,
    long_count: usize,
}

impl Part {
    /// A thread for each row, and a warp for each long one, in every instance.
    fn grids(&self) -> [Grid; 2] {
        let blocks = |threads: usize| threads.div_ceil(ROW_THREADS) * self.block.instance_count as usize;
        [self.rows, 32 * self.long_count].map(blocks).map(Grid::blocks)
    }
}

pub struct Rows {
    buffers: Vec<Buffer>,
    parts: [Vec<Part>; 2],
    rows: usize,
    domain: usize,
}

/// On a row `sum * 1 = x`, a is c. A witness for which it is not gives a proof that fails either way.
fn is_shorter_in_c(block: &compiled::Block, one: Option<u32>, row: usize) -> bool {
    let [a, b, c] = [A, B, C].map(|matrix| block.matrices[matrix].row(row));
    c.len() < a.len() && b.eq(one.map(|one| (one, 0))) && one.is_some()
}

impl Rows {
    pub fn new(stream: &Stream, circuit: &Compiled) -> Result<Self> {
        let (rows, domain) = (circuit.shape.rows, circuit.shape.domain());
        let mut this = Self { buffers: Vec::new(), parts: Default::default(), rows, domain };
        let coefficients: Vec<_> = circuit.coefficients.iter().map(|&coefficient| words(coefficient)).collect();
        let coefficients = this.keep(stream, &coefficients)?;
        for (index, block) in (0..).zip(&circuit.blocks) {
            let (mut places, mut imports) = (Vec::new(), Vec::<u32>::new());
            for instance in circuit.instances.iter().filter(|instance| instance.block == index) {
                let (first_row, first_variable) = (instance.first_row, instance.first_variable);
                places.push(Instance { first_row, first_variable, first_import: narrow(imports.len()) });
                imports.extend(&instance.imports);
            }
            let (instances, imports) = (this.keep(stream, &places)?, this.keep(stream, &imports)?);
            let (rows, own, instance_count) = (block.rows(), block.own, narrow(places.len()));
            let one = circuit.column_of_one(index);
            for which in [A, B] {
                let (mut starts, mut terms) = (vec![0], Vec::<Pair>::new());
                for row in 0..rows {
                    let matrix = if which == A && is_shorter_in_c(block, one, row) { C } else { which };
                    terms.extend(block.matrices[matrix].row(row).map(|(column, code)| [column, code]));
                    starts.push(narrow(terms.len()));
                }
                let is_long = |&row: &u32| starts[row as usize + 1] - starts[row as usize] > LONG_ROW as u32;
                let long: Vec<_> = (0..narrow(rows)).filter(is_long).collect();
                let (starts, terms) = (this.keep(stream, &starts)?, this.keep(stream, &terms)?);
                let long_rows = this.keep(stream, &long)?;
                let block = Block { starts, terms, instances, imports, coefficients, own, instance_count };
                this.parts[which].push(Part { block, rows, long_rows, long_count: long.len() });
            }
        }
        Ok(this)
    }

    fn keep<T: bytemuck::NoUninit>(&mut self, stream: &Stream, table: &[T]) -> Result<DevicePtr<T>> {
        self.buffers.push(stream.uploaded(table)?);
        Ok(self.buffers[self.buffers.len() - 1].at(0))
    }

    /// Queues the evaluation of matrix [`A`] or [`B`] over the whole domain.
    pub fn evaluate(&self, stream: &Stream, matrix: usize, witness: Witness, out: Values) -> Result<()> {
        match (out.codes, out.full) {
            // First, since it takes whole words.
            (Some(codes), _) => {
                stream.fill(codes.after(self.rows / 4 * 4), 0, self.domain.next_multiple_of(4) - self.rows / 4 * 4)?
            }
            (None, full) => {
                full.map_or(Ok(()), |full| stream.fill(full.after(self.rows), 0, self.domain - self.rows))?
            }
        }
        for part in &self.parts[matrix] {
            let [short, long] = part.grids();
            kernels::rows_short(stream, short, part.block, part.rows, witness, out)?;
            kernels::rows_long(stream, long, part.block, part.long_rows, part.long_count, witness, out)?;
        }
        Ok(())
    }

    /// The same, but each row's value scales what is there. Past the last row, `plus` is taken to be zero.
    pub fn scale(&self, stream: &Stream, matrix: usize, witness: Witness, scale: Scale) -> Result<()> {
        for part in &self.parts[matrix] {
            let [short, long] = part.grids();
            kernels::rows_short_scale(stream, short, part.block, part.rows, witness, scale)?;
            kernels::rows_long_scale(stream, long, part.block, part.long_rows, part.long_count, witness, scale)?;
        }
        stream.fill(scale.out.after(self.rows), 0, self.domain - self.rows)
    }
}
