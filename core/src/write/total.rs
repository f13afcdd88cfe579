//! The total of one group of an aggregate, as an entity of the store's own.
//!
//! Its parent's key names the aggregate and all but the last of the group's values, and its own
//! name is the last value. So the groups that one `count_by` compares are one entity group, with an
//! ancestor index.

use base64::Engine;
use base64::alphabet::CRYPT;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::NO_PAD;

use crate::catalogue::{Aggregate, COUNT, TOTALS};
use crate::values::{
    AnyKey, Buffer, Decoded, Direction, Error, Id, Result, Stored, Type, Version, limits, ordered,
};

/// The kind of the totals' parents, which are never stored.
const PARENTS: &str = "__aggregate__";
const NUMBERS: &str = "numbers";
const SUM: &str = "sum";
/// The name of the total of `by()`. No value has it.
const WHOLE_KIND: &str = "*";
/// Turns values into the names of keys. Its alphabet is in order, so names sort as their values do.
const NAMES: GeneralPurpose = GeneralPurpose::new(&CRYPT, NO_PAD);

/// A group's count and sum, or an amount to add to them. Additions commute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Total {
    /// How many entities the group has.
    pub(crate) count: i64,
    /// How many numbers have gone into `sum`.
    pub(crate) numbers: i64,
    pub(crate) sum: i128,
}

impl Total {
    /// Wraps instead of panicking, though only a damaged total could overflow.
    pub(crate) fn add(&mut self, other: Self) {
        self.count = self.count.wrapping_add(other.count);
        self.numbers = self.numbers.wrapping_add(other.numbers);
        self.sum = self.sum.wrapping_add(other.sum);
    }

    pub(super) fn negated(self) -> Self {
        Self { count: -self.count, numbers: -self.numbers, sum: -self.sum }
    }

    /// A group without entities has no stored total.
    pub(crate) fn decode(stored: Option<Stored<&[u8]>>) -> Result<Self> {
        let mut total = Self::default();
        for field in stored.into_iter().flat_map(Stored::into_record) {
            let field = field?;
            match field.name()? {
                COUNT => total.count = field.value.number(Type::Integer)?,
                NUMBERS => total.numbers = field.value.number(Type::Integer)?,
                SUM => {
                    let bytes = field.value.payload().try_into().map_err(|_| damaged())?;
                    total.sum = i128::from_le_bytes(bytes);
                }
                _ => {}
            }
        }
        Ok(total)
    }

    /// What to store at a total's key once this is added to what is there.
    pub(crate) fn added_to(
        mut self,
        key: &AnyKey,
        current: Option<&Stored>,
        version: Version,
    ) -> Result<Option<Stored>> {
        self.add(Self::decode(current.map(Stored::borrowed))?);
        if self == Self::default() {
            return Ok(None);
        }
        // The total of a whole kind is compared with no other, and needs no index entry.
        let is_ranked = key.id().name() != Some(WHOLE_KIND);
        let stored = Stored::encode(key, version, |out| {
            out.property(COUNT.as_bytes(), is_ranked).number(Type::Integer, self.count);
            if self.numbers != 0 || self.sum != 0 {
                out.property(NUMBERS.as_bytes(), false).number(Type::Integer, self.numbers);
                out.property(SUM.as_bytes(), false).raw(Type::Bytes, &self.sum.to_le_bytes());
            }
            Ok(())
        });
        stored.map(Some)
    }
}

impl Aggregate {
    /// The parent of the groups that start with these values, which are as an ascending index has
    /// them.
    pub(crate) fn parent_of(&self, namespace: &[u8], values: &[Buffer]) -> AnyKey {
        let name = format!("{}:{}", self.id, NAMES.encode(values.concat()));
        AnyKey::under(namespace, PARENTS, &Id::Name(name.into()))
    }

    /// The key of the total of the group that has these values.
    pub(crate) fn key_of(&self, namespace: &[u8], values: &[Buffer]) -> Result<AnyKey> {
        let key = match values.split_last() {
            Some((last, first)) => {
                self.parent_of(namespace, first).child(TOTALS, NAMES.encode(last))
            }
            None => self.parent_of(namespace, &[]).child(TOTALS, WHOLE_KIND),
        };
        let limit = limits::KEY_BYTES;
        if key.as_bytes().len() > limit {
            let message =
                format!("the values of {self} must fit a key of {limit} bytes; shorten them");
            return Err(Error::bad_input(message));
        }
        Ok(key)
    }
}

/// The last value of the group whose total has this key.
pub(crate) fn last_value_of(key: &AnyKey) -> Result<Decoded> {
    let bytes = NAMES.decode(key.id().name().unwrap_or_default()).map_err(|_| damaged())?;
    ordered::decode(&bytes, Direction::Ascending)
}

/// The id of the aggregate that a total, or a flag of a build, belongs to.
pub(crate) fn aggregate_of(key: &AnyKey) -> Option<u32> {
    let named = if key.kind() == TOTALS { key.root() } else { key.clone() };
    named.id().name()?.split(':').next()?.parse().ok()
}

fn damaged() -> Error {
    Error::corrupt("a total of an aggregate")
}
