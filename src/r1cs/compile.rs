//! From a circuit's code to its [`Compiled`] form.

use super::compiled::{A, Block, Compiled, Instance, Shape};
use super::piece::{Draft, INPUT, Library, Piece};
use super::record::{MAX_SIZE, Recorder, Recording};
use super::synth::{self, Synthesis};
use crate::error::{Error, Result, joined};
use crate::sys::progress::Report;

const STAGE: &str = "compiling the circuit";
/// A repeated piece with fewer rows is merged with its neighbours.
const MIN_ROWS: usize = 32;
/// A card launches kernels for each block, so larger and larger pieces are merged until these hold.
const MAX_BLOCKS: usize = 32;
const MAX_INSTANCES: usize = 1 << 14;
/// A pattern with fewer rows than this in each repeat is cheap to test on a further recording.
const CHEAP_ROWS: usize = 1 << 20;

/// Records a whole circuit. Its size is not known beforehand, so progress has a total of 0 until the end.
pub fn compile(synthesis: Synthesis, report: Report) -> Result<Compiled> {
    let compiled = link(record(synthesis, &|rows| report(STAGE, rows as u64, 0))?)?;
    report(STAGE, compiled.shape.rows as u64, compiled.shape.rows as u64);
    Ok(compiled)
}

/// Gives what [`compile`] would give for `with_blocks(count)`, from recordings of a few blocks.
///
/// Each block must be the same rows, over variables that are shared or that move along with it. If the
/// recordings show anything else, the whole circuit is recorded.
pub fn compile_repeated(
    with_blocks: &(dyn Fn(usize) -> Synthesis<'static> + Sync),
    count: usize,
    report: Report,
) -> Result<Compiled> {
    if count <= 2 {
        return compile(with_blocks(count), report);
    }
    let (one, two) = std::thread::scope(|scope| {
        let one = scope.spawn(|| record(with_blocks(1), &|_| ()));
        let two = record(with_blocks(2), &|rows| report(STAGE, rows as u64, 0));
        (joined(one.join()), two)
    });
    let mut recording = two?;
    let mut pattern = Pattern::find(&one?, &recording);
    if let Some(found) = pattern.as_ref().filter(|found| found.rows < CHEAP_ROWS) {
        let three = record(with_blocks(3), &|_| ())?;
        if (three.inputs, &three.pieces) != (found.inputs(3), &found.pieces(3)) || !same_blocks(&three, &recording) {
            pattern = None;
        }
    }
    let Some(pattern) = pattern else {
        log::debug!("the circuit's blocks do not repeat, so all {count} are recorded");
        return compile(with_blocks(count), report);
    };
    (recording.inputs, recording.pieces) = (pattern.inputs(count), pattern.pieces(count));
    let compiled = link(recording)?;
    report(STAGE, compiled.shape.rows as u64, compiled.shape.rows as u64);
    Ok(compiled)
}

fn record(synthesis: Synthesis, on_rows: &(dyn Fn(usize) + Sync)) -> Result<Recording> {
    let mut recorder = Recorder::new();
    synth::record(synthesis, &mut recorder, on_rows)?;
    recorder.finish()
}

fn same_blocks(left: &Recording, right: &Recording) -> bool {
    left.coefficients == right.coefficients && left.blocks == right.blocks
}

/// A piece, and how far each of its imports moves with one more repeat.
struct Moving {
    piece: Piece,
    strides: Vec<u32>,
}

impl Moving {
    fn after(&self, repeats: usize) -> Piece {
        let moved = |(&import, &stride): (&u32, &u32)| import.wrapping_add(stride.wrapping_mul(repeats as u32));
        Piece { block: self.piece.block, imports: self.piece.imports.iter().zip(&self.strides).map(moved).collect() }
    }
}

/// A circuit as a head, a body that repeats, and a tail.
struct Pattern {
    head: Vec<Piece>,
    body: Vec<Moving>,
    tail: Vec<Moving>,
    /// The inputs with one repeat, and those that each further one adds.
    first_inputs: usize,
    more_inputs: usize,
    /// The rows of one repeat.
    rows: usize,
}

impl Pattern {
    fn find(one: &Recording, two: &Recording) -> Option<Self> {
        let period = two.pieces.len().checked_sub(one.pieces.len()).filter(|_| same_blocks(one, two))?;
        let common = one.pieces.iter().zip(&two.pieces).take_while(|(left, right)| left == right).count();
        let start = common.checked_sub(period)?;
        let more_inputs = two.inputs.checked_sub(one.inputs)?;
        let more = |measure: fn(&Block) -> usize| two.total(measure).checked_sub(one.total(measure));
        let more_aux = more(|block| block.own as usize)?;

        let moving = |(before, after): (&Piece, &Piece)| {
            let stride = |(&from, &to): (&u32, &u32)| {
                let step = if from & INPUT == 0 { more_aux } else { more_inputs };
                to.checked_sub(from).filter(|&stride| stride == 0 || stride as usize == step)
            };
            let strides = before.imports.iter().zip(&after.imports).map(stride).collect::<Option<_>>()?;
            (before.block == after.block).then(|| Moving { piece: before.clone(), strides })
        };
        let mut body: Vec<_> =
            one.pieces[start..].iter().zip(&two.pieces[common..]).map(moving).collect::<Option<_>>()?;
        let tail = body.split_off(period);
        let head = one.pieces[..start].to_vec();
        Some(Self { head, body, tail, first_inputs: one.inputs, more_inputs, rows: more(Block::rows)? })
    }

    fn inputs(&self, count: usize) -> usize {
        self.first_inputs + (count - 1) * self.more_inputs
    }

    fn pieces(&self, count: usize) -> Vec<Piece> {
        let body = (0..count).flat_map(|repeat| self.body.iter().map(move |piece| piece.after(repeat)));
        self.head.iter().cloned().chain(body).chain(self.tail.iter().map(|piece| piece.after(count - 1))).collect()
    }
}

/// Merges the pieces that do not earn a block of their own, and gives everything its final number.
fn link(recording: Recording) -> Result<Compiled> {
    let inputs = recording.inputs;
    let aux = recording.total(|block| block.own as usize);
    let shape = Shape { rows: recording.total(Block::rows) + inputs, inputs, aux };
    let terms = |matrix: usize| recording.total(|block| block.matrices[matrix].columns.len()) + inputs;
    if shape.rows.max(shape.variables()) > MAX_SIZE || (0..3).any(|matrix| terms(matrix) > u32::MAX as usize) {
        return Err(Error::Input(format!(
            "the circuit has {} rows and {} variables; split it, so that it has at most 2^30 of each and under 2^32 terms in a matrix",
            shape.rows,
            shape.variables()
        )));
    }

    let mut uses = vec![0usize; recording.blocks.len()];
    recording.pieces.iter().for_each(|piece| uses[piece.block as usize] += 1);
    let mut min_rows = MIN_ROWS;
    let (kept, merged, pieces) = loop {
        let kept: Vec<bool> = recording.blocks.iter().zip(&uses).map(|(b, &n)| n > 1 && b.rows() >= min_rows).collect();
        let (merged, pieces) = merge(&recording, &kept);
        if kept.iter().filter(|&&kept| kept).count() + merged.len() <= MAX_BLOCKS && pieces.len() <= MAX_INSTANCES {
            break (kept, merged, pieces);
        }
        min_rows *= 8;
    };

    let Recording { coefficients, blocks: recorded, .. } = recording;
    let mut unplaced: Vec<_> = recorded.into_iter().zip(kept).map(|(block, kept)| kept.then_some(block)).collect();
    unplaced.extend(merged.into_iter().map(Some));
    let mut places = vec![0; unplaced.len()];
    let (mut blocks, mut instances) = (Vec::new(), Vec::with_capacity(pieces.len()));
    let (mut first_row, mut first_variable) = (0, inputs as u32);
    for Piece { block, mut imports } in pieces {
        if let Some(first_seen) = unplaced[block as usize].take() {
            places[block as usize] = blocks.len();
            blocks.push(first_seen);
        }
        let block = places[block as usize];
        for import in &mut imports {
            *import = if *import & INPUT == 0 { *import + inputs as u32 } else { *import ^ INPUT };
        }
        instances.push(Instance { block: block as u32, first_row, first_variable, imports });
        first_row += blocks[block].rows() as u32;
        first_variable += blocks[block].own;
    }
    if coefficients.len() > 1 << 16 {
        for matrix in blocks.iter_mut().flat_map(|block| &mut block.matrices) {
            matrix.codes.widen();
        }
    }
    Ok(Compiled { shape, coefficients, blocks, instances })
}

/// Joins each run of pieces whose blocks are not `kept`, and appends the inputs' rows. The blocks that
/// this makes are numbered after the recording's.
fn merge(recording: &Recording, kept: &[bool]) -> (Vec<Block>, Vec<Piece>) {
    let (mut library, mut pieces) = (Library::default(), Vec::new());
    let mut close = |draft: Draft, end: u32| {
        let piece = draft.finish(end, &mut library);
        Piece { block: piece.block + kept.len() as u32, ..piece }
    };
    let (mut draft, mut first) = (Draft::new(0), 0);
    for piece in &recording.pieces {
        let block = &recording.blocks[piece.block as usize];
        if kept[piece.block as usize] {
            let before = std::mem::replace(&mut draft, Draft::new(first + block.own));
            if !before.is_empty(first) {
                pieces.push(close(before, first));
            }
            pieces.push(piece.clone());
        } else {
            for row in 0..block.rows() {
                for (index, matrix) in block.matrices.iter().enumerate() {
                    for (column, code) in matrix.row(row) {
                        let import = column.checked_sub(block.own).map(|import| piece.imports[import as usize]);
                        draft.term(index, import.unwrap_or(first + column), code);
                    }
                }
                draft.end_row();
            }
        }
        first += block.own;
    }
    for input in 0..recording.inputs as u32 {
        draft.term(A, INPUT | input, 0);
        draft.end_row();
    }
    pieces.push(close(draft, first));
    (library.blocks, pieces)
}

#[cfg(test)]
mod tests;
