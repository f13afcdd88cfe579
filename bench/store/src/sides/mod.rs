//! The sides. Each indexes a greeting's author and date, and its date within its guestbook and
//! within its author; and a product's colour, size and tags.

mod diesel;
pub mod kin;
mod native;
mod raw;
mod rusqlite;
mod sea;
mod sqlite;
mod toasty;

pub use self::raw::open_rocksdb;
pub use self::sqlite::connect;
use crate::side::{Op, Opener, asynchronous, blocking};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ours,
    Peer,
    /// Not a peer to beat: it shows what the engine alone costs.
    Floor,
}

#[derive(Clone, Copy)]
pub struct Side {
    pub name: &'static str,
    pub role: Role,
    pub open: Opener,
    /// The side's number of reads is divided by this, so that a run ends in minutes.
    pub slowness: usize,
    /// Whether the side has a way to make this call.
    pub can: fn(&Op) -> bool,
}

const fn side(name: &'static str, role: Role, open: Opener, slowness: usize) -> Side {
    Side { name, role, open, slowness, can: |op| !matches!(op, Op::Parsed(_)) }
}

pub const ALL: [Side; 8] = [
    Side { can: |_| true, ..side("RocksDB", Role::Ours, asynchronous::<kin::Kinstore<true>>, 1) },
    Side { can: |_| true, ..side("redb", Role::Ours, asynchronous::<kin::Kinstore<false>>, 1) },
    Side {
        can: |_| true,
        ..side("rusqlite", Role::Peer, blocking::<sqlite::Sqlite<::rusqlite::Connection>>, 1)
    },
    side("Diesel", Role::Peer, blocking::<sqlite::Sqlite<::diesel::SqliteConnection>>, 2),
    side("SeaORM", Role::Peer, asynchronous::<sea::Sea>, 40),
    side("toasty", Role::Peer, asynchronous::<toasty::Toasty>, 40),
    side("native_db", Role::Peer, blocking::<native::Native>, 4),
    Side { can: raw::can, ..side("raw RocksDB", Role::Floor, blocking::<raw::Raw>, 1) },
];
