//! Handles on the `metrics` crate's recorder. They do nothing without the feature `metrics`, or
//! without a recorder when they are made.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables, reason = "nothing is recorded"))]

/// Names and values.
type Labels<'a> = &'a [(&'static str, &'a str)];

/// A number that only rises.
#[derive(Clone, Debug)]
pub struct Counter(#[cfg(feature = "metrics")] metrics::Counter);

pub(crate) struct Histogram(#[cfg(feature = "metrics")] metrics::Histogram);

impl Counter {
    /// Registers a counter with the recorder.
    pub fn new(name: &'static str, labels: Labels<'_>) -> Self {
        Self(
            #[cfg(feature = "metrics")]
            metrics::counter!(name, owned(labels)),
        )
    }

    /// Raises the counter by `count`.
    #[inline]
    pub fn add(&self, count: u64) {
        #[cfg(feature = "metrics")]
        self.0.increment(count);
    }
}

impl Histogram {
    pub(crate) fn new(name: &'static str, labels: Labels<'_>) -> Self {
        Self(
            #[cfg(feature = "metrics")]
            metrics::histogram!(name, owned(labels)),
        )
    }

    pub(crate) fn record(&self, value: f64) {
        #[cfg(feature = "metrics")]
        self.0.record(value);
    }

    /// Whether anything is listening, and so whether it is worth reading the clock.
    #[cfg(feature = "metrics")]
    pub(crate) fn is_recorded(&self) -> bool {
        /// The crate converts a value only if it has a recorder.
        struct Probe<'a>(&'a mut bool);

        impl metrics::IntoF64 for Probe<'_> {
            fn into_f64(self) -> f64 {
                *self.0 = true;
                0.0
            }
        }

        let mut is_converted = false;
        self.0.record_many(Probe(&mut is_converted), 0);
        is_converted
    }

    #[cfg(not(feature = "metrics"))]
    pub(crate) fn is_recorded(&self) -> bool {
        false
    }
}

pub(crate) fn set_gauge(name: &'static str, labels: Labels<'_>, value: f64) {
    #[cfg(feature = "metrics")]
    metrics::gauge!(name, owned(labels)).set(value);
}

#[cfg(feature = "metrics")]
fn owned(labels: Labels<'_>) -> Vec<metrics::Label> {
    labels.iter().map(|(name, value)| metrics::Label::new(*name, (*value).to_owned())).collect()
}
