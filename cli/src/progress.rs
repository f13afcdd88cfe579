//! Progress bars. They are drawn on standard error, and only if that is a terminal.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kinstore::{Options, Progress};

use crate::output::printable;

/// A bar that is cleared when it is dropped. `counts` is the template of what follows it.
pub(crate) fn bar(total: Option<u64>, counts: &str) -> ProgressBar {
    let graphic = if total.is_some() { "{wide_bar}" } else { "{spinner}" };
    let template = format!("{{msg}} {graphic} {counts}");
    let style =
        ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar());
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// Shows that work whose size is unknown is going on.
pub(crate) fn spinner(message: &'static str) -> ProgressBar {
    let bar = bar(None, "{elapsed}").with_message(message);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// Adds a bar for the store's long work, such as building an index.
pub(crate) fn watch(options: Options) -> Options {
    if !io::stderr().is_terminal() {
        return options;
    }
    let bar = bar(Some(0), "{human_pos}/{human_len}, {eta} left");
    bar.finish_and_clear();
    options.on_progress(move |Progress { work, kind, done, total, .. }| {
        if done == total {
            return bar.finish_and_clear();
        }
        let message = format!("{work} {}", printable(kind));
        if bar.is_finished() || bar.message() != message {
            bar.reset();
            bar.set_message(message);
        }
        bar.set_length(total);
        bar.set_position(done);
    })
}
