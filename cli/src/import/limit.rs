//! Keeping a parser from gathering more than one entity's worth of input.

use std::cell::Cell;
use std::io::{self, Read};

/// Room for the largest entity, however it is escaped.
pub(super) const ENTITY_INPUT_BYTES: usize = 16 << 20;

/// Input that fails once too much has been read since the last entity.
pub(super) struct Limited<'a, R> {
    pub(super) input: R,
    /// The bytes read since the last entity. Its owner takes the count after each.
    pub(super) used: &'a Cell<usize>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.used.get() > ENTITY_INPUT_BYTES {
            return Err(io::Error::other(format!(
                "an entity takes at most {ENTITY_INPUT_BYTES} bytes of the file; is a quote left open?"
            )));
        }
        let length = self.input.read(buffer)?;
        self.used.set(self.used.get() + length);
        Ok(length)
    }
}
