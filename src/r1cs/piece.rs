//! Runs of rows in a form that does not depend on where they stand, so that equal ones are stored once.

use foldhash::HashMap;
use xxhash_rust::xxh3::Xxh3Default;

use super::compiled::{Block, Codes, Matrix};

/// While a circuit is recorded, its number of inputs is unknown. So a variable is named by its
/// position among the private ones, or by this flag and its position among the inputs.
pub const INPUT: u32 = 1 << 31;
/// Marks a column as an import until the piece's number of own variables is known.
const IMPORT: u32 = 1 << 31;

/// One occurrence of a block. It begins where the one before it ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Its position in a [`Library`].
    pub block: u32,
    /// The variables of its imported columns; see [`INPUT`].
    pub imports: Vec<u32>,
}

/// Distinct blocks, in the order in which they were first seen.
#[derive(Default)]
pub struct Library {
    /// The blocks.
    pub blocks: Vec<Block>,
    by_hash: HashMap<u64, Vec<u32>>,
}

impl Library {
    /// The position of the block, which is stored unless an equal one is.
    pub fn intern(&mut self, mut block: Block) -> u32 {
        let mut hash = Xxh3Default::new();
        hash.update(&block.own.to_le_bytes());
        for matrix in &block.matrices {
            hash.update(bytemuck::cast_slice(&matrix.columns));
            hash.update(matrix.codes.bytes());
        }
        let candidates = self.by_hash.entry(hash.digest()).or_default();
        if let Some(&known) = candidates.iter().find(|&&known| self.blocks[known as usize] == block) {
            return known;
        }
        for matrix in &mut block.matrices {
            matrix.starts.shrink_to_fit();
            matrix.columns.shrink_to_fit();
            match &mut matrix.codes {
                Codes::Narrow(codes) => codes.shrink_to_fit(),
                Codes::Wide(codes) => codes.shrink_to_fit(),
            }
        }
        candidates.push(self.blocks.len() as u32);
        self.blocks.push(block);
        self.blocks.len() as u32 - 1
    }
}

/// A piece whose rows are being added.
pub struct Draft {
    /// The first private variable that is its own.
    first_own: u32,
    matrices: [Matrix; 3],
    imports: Vec<u32>,
    positions: HashMap<u32, u32>,
}

impl Draft {
    /// An empty piece that owns the private variables from `first_own` on.
    pub fn new(first_own: u32) -> Self {
        let empty = || Matrix { starts: vec![0], columns: Vec::new(), codes: Codes::Narrow(Vec::new()) };
        Self { first_own, matrices: [empty(), empty(), empty()], imports: Vec::new(), positions: HashMap::default() }
    }

    /// Whether it has no row, and would own nothing if it ended before private variable `end`.
    pub fn is_empty(&self, end: u32) -> bool {
        end == self.first_own && self.matrices[0].starts.len() == 1
    }

    /// Adds a term to a matrix's open row.
    #[inline]
    pub fn term(&mut self, matrix: usize, variable: u32, code: u32) {
        let column = if (self.first_own..INPUT).contains(&variable) {
            variable - self.first_own
        } else {
            *self.positions.entry(variable).or_insert_with(|| {
                self.imports.push(variable);
                IMPORT | (self.imports.len() as u32 - 1)
            })
        };
        let matrix = &mut self.matrices[matrix];
        matrix.columns.push(column);
        match (&mut matrix.codes, u16::try_from(code)) {
            (Codes::Narrow(codes), Ok(code)) => codes.push(code),
            (codes, _) => codes.widen().push(code),
        }
    }

    /// Ends the row in all three matrices.
    #[inline]
    pub fn end_row(&mut self) {
        for matrix in &mut self.matrices {
            matrix.starts.push(matrix.columns.len() as u32);
        }
    }

    /// Ends the piece before private variable `end`.
    pub fn finish(mut self, end: u32, library: &mut Library) -> Piece {
        let own = end - self.first_own;
        for column in self.matrices.iter_mut().flat_map(|matrix| &mut matrix.columns) {
            *column = if *column & IMPORT == 0 { *column } else { own + (*column ^ IMPORT) };
        }
        Piece { block: library.intern(Block { own, matrices: self.matrices }), imports: self.imports }
    }
}
