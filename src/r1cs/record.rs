//! Records a circuit as a sequence of pieces, cut at its top-level namespaces.
//!
//! A namespace that opens before anything else may be a mere wrapper, as in Filecoin's PoSt, so that
//! one is cut at its children too.

use bellperson::{Index, LinearCombination};
use blst::blst_fr;
use blstrs::Scalar;
use ff::Field;
use foldhash::HashMap;

use super::compiled::Block;
use super::piece::{Draft, INPUT, Library, Piece};
use crate::error::{Error, Result};

/// The most rows, and the most variables, that 32-bit indices with a flag leave room for.
pub const MAX_SIZE: usize = 1 << 30;

/// A recorded circuit, without the rows that Groth16 adds for the inputs.
#[derive(PartialEq)]
pub struct Recording {
    /// Public inputs, with the constant one.
    pub inputs: usize,
    /// The distinct coefficients, from 1 and -1 on.
    pub coefficients: Vec<Scalar>,
    /// The distinct blocks.
    pub blocks: Vec<Block>,
    /// The circuit, in order.
    pub pieces: Vec<Piece>,
}

impl Recording {
    /// Adds up a measure of a block over all pieces.
    pub fn total(&self, measure: impl Fn(&Block) -> usize) -> usize {
        self.pieces.iter().map(|piece| measure(&self.blocks[piece.block as usize])).sum()
    }
}

/// Takes a circuit's calls. It holds the open piece, and one copy of each distinct finished one.
pub struct Recorder {
    inputs: usize,
    aux: usize,
    rows: usize,
    depth: usize,
    /// Namespaces opened at a smaller depth than this are pieces.
    cut_depth: usize,
    draft: Draft,
    library: Library,
    pieces: Vec<Piece>,
    coefficients: Vec<Scalar>,
    codes: HashMap<[u64; 4], u32>,
    /// The first row that names a variable before it is allocated.
    stray_row: Option<usize>,
}

impl Recorder {
    /// A recorder that has only the constant one.
    pub fn new() -> Self {
        let coefficients = vec![Scalar::ONE, -Scalar::ONE];
        Self {
            inputs: 1,
            aux: 0,
            rows: 0,
            depth: 0,
            cut_depth: 1,
            draft: Draft::new(0),
            library: Library::default(),
            pieces: Vec::new(),
            codes: coefficients.iter().map(|&value| blst_fr::from(value).l).zip(0..).collect(),
            coefficients,
            stray_row: None,
        }
    }

    /// The rows so far.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Allocates an input.
    #[inline]
    pub fn public(&mut self) {
        self.inputs += 1;
    }

    /// Allocates a private variable.
    #[inline]
    pub fn private(&mut self) {
        self.aux += 1;
    }

    /// Opens a namespace.
    #[inline]
    pub fn enter(&mut self) {
        if self.depth == 0 {
            self.cut_depth = if self.rows + self.aux == 0 { 2 } else { 1 };
        }
        if self.depth < self.cut_depth {
            self.cut();
        }
        self.depth += 1;
    }

    /// Closes a namespace.
    #[inline]
    pub fn leave(&mut self) {
        self.depth = self.depth.saturating_sub(1);
        if self.depth < self.cut_depth {
            self.cut();
        }
    }

    /// Adds a row. A linear combination has already merged its repeated variables.
    pub fn row(&mut self, combinations: [&LinearCombination<Scalar>; 3]) {
        let one = blst_fr::from(Scalar::ONE).l;
        for (matrix, combination) in combinations.into_iter().enumerate() {
            for (variable, &coefficient) in combination.iter() {
                let variable = match variable.0 {
                    Index::Input(index) if index < self.inputs => INPUT | index as u32,
                    Index::Aux(index) if index < self.aux => index as u32,
                    _ => {
                        self.stray_row.get_or_insert(self.rows);
                        continue;
                    }
                };
                let code = match blst_fr::from(coefficient).l {
                    [0, 0, 0, 0] => continue,
                    limbs if limbs == one => 0,
                    limbs => *self.codes.entry(limbs).or_insert_with(|| {
                        self.coefficients.push(coefficient);
                        self.coefficients.len() as u32 - 1
                    }),
                };
                self.draft.term(matrix, variable, code);
            }
        }
        self.draft.end_row();
        self.rows += 1;
    }

    fn cut(&mut self) {
        let end = self.aux as u32;
        if !self.draft.is_empty(end) {
            let draft = std::mem::replace(&mut self.draft, Draft::new(end));
            self.pieces.push(draft.finish(end, &mut self.library));
        }
    }

    /// Ends the recording.
    pub fn finish(mut self) -> Result<Recording> {
        if let Some(row) = self.stray_row {
            return Err(Error::Input(format!("row {row} of the circuit names a variable that was not allocated")));
        }
        self.cut();
        let Self { inputs, coefficients, library, pieces, .. } = self;
        Ok(Recording { inputs, coefficients, blocks: library.blocks, pieces })
    }
}
