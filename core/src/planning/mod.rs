//! `index.yaml`, the planner and GQL. With the values, this is all that the build script needs, so
//! it uses no runtime.

mod flatten;
mod gql;
mod index_yaml;
pub mod plan;

pub use self::flatten::{FlatProperty, Flattener};
pub use self::gql::Gql;
pub use self::gql::{Aggregation, Resolved};
pub use self::index_yaml::{IndexFile, Listed, Origin, check_indexed, replace_file};
pub(crate) use self::plan::{
    ALLOW_FILTERING, Branch, Comparison, Condition, CountBy, Plan, Read, Slot, Sort, Source, Spec,
    Test, Walk, too_many_terms, values_of,
};
